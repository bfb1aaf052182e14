//! When credentials are fetched, and which are handed out.

use ngx_kafka_client::{Credential, Millis};
use ngx_kafka_credentials::{Cache, Grant, Rotation, Supply};
use ngx_kafka_testkit::{pick, seeded};

const HOUR: Millis = 3_600_000;

/// The token is the time at which it expires.
fn grant(now: Millis, lifetime: Millis) -> Result<Grant, String> {
    let token = now.saturating_add(lifetime).to_string();
    Ok(Grant::new(lifetime, move |_| Credential::token(token.as_str().into())))
}

fn needed(stagger: Millis, seed: u64) -> Cache {
    let mut cache = Cache::new(stagger, seed);
    cache.set_needed(true, 0);
    cache
}

/// Carries out the next fetch when it is due, and returns that time.
fn fetch(cache: &mut Cache, lifetime: Option<Millis>) -> Millis {
    let now = cache.next_fetch();
    cache.start_fetch(now);
    cache.finish_fetch(lifetime.map_or(Err("down".into()), |it| grant(now, it)), now);
    now
}

fn state(cache: &Cache, now: Millis) -> String {
    match cache.supply(now, 0) {
        Supply::Ready(credential) => credential.secret.expose().into(),
        Supply::Wait => "wait".into(),
        Supply::Unavailable(why) => why,
    }
}

#[test]
fn renewals_come_early_and_at_different_times() {
    let rng = &mut seeded();
    let mut times: Vec<_> = (0..64)
        .map(|_| {
            let mut cache = needed(0, rng.u64(..));
            fetch(&mut cache, Some(HOUR));
            cache.next_fetch()
        })
        .collect();
    times.sort();
    assert!(times[0] >= HOUR / 2 && times[63] <= HOUR * 7 / 10);
    assert!(times.windows(8).all(|eight| eight[7] - eight[0] > 1000));
}

#[test]
fn the_old_token_stays_in_use_until_just_before_it_expires() {
    let mut cache = needed(0, seeded().u64(..));
    fetch(&mut cache, Some(HOUR));
    let now = cache.next_fetch();
    cache.start_fetch(now);
    assert_eq!(state(&cache, now), "3600000");
    assert!(cache.finish_fetch(Err("down".into()), now).unwrap().contains("cannot renew"));
    assert_eq!(cache.finish_fetch(Err("down".into()), now), None);
    while cache.next_fetch() < HOUR - 10_000 {
        let now = fetch(&mut cache, None);
        assert_eq!(state(&cache, now), "3600000");
    }
    let now = fetch(&mut cache, None);
    assert_eq!(state(&cache, now), "down");
    assert_eq!(state(&cache, cache.next_fetch()), "wait");
    assert!(cache.finish_fetch(grant(now, HOUR), now).unwrap().contains("again"));
}

#[test]
fn nothing_is_fetched_without_need_and_a_worker_waits_for_its_turn_unless_it_is_exiting() {
    let mut cache = Cache::new(700, seeded().u64(..));
    assert_eq!(cache.next_fetch(), Millis::MAX);
    cache.set_needed(true, 5000);
    assert_eq!(cache.next_fetch(), 5700);
    cache.hurry(5100);
    assert_eq!(fetch(&mut cache, None), 5100);
    cache.hurry(5101);
    assert!(cache.next_fetch() >= 5600);
    cache.set_needed(false, 5200);
    assert_eq!(cache.next_fetch(), Millis::MAX);
}

#[test]
fn a_broker_that_refuses_every_token_costs_few_of_them() {
    let mut cache = needed(0, seeded().u64(..));
    let mut count = 0;
    while fetch(&mut cache, Some(HOUR)) < HOUR {
        cache.note_refused();
        count += 1;
    }
    assert!((12..=34).contains(&count), "{count}");
}

#[test]
fn whatever_happens_no_expired_token_is_given_and_fetches_keep_their_distance() {
    let rng = &mut seeded();
    for _ in 0..300 {
        let mut cache = needed(rng.u64(..2000), rng.u64(..));
        let mut now = 0;
        let mut last_start = None;
        for _ in 0..200 {
            now += pick(rng, &[0, 10, 400, 3000, HOUR]);
            cache.set_needed(rng.u8(..10) > 0, now);
            if cache.next_fetch() <= now {
                assert!(last_start.replace(now).is_none_or(|last| now - last >= 500));
                cache.start_fetch(now);
                let lifetime = pick(rng, &[0, 1, 600, 5000, HOUR, Millis::MAX]);
                let result = if rng.bool() { grant(now, lifetime) } else { Err("down".into()) };
                now += pick(rng, &[0, 50, 5000]);
                cache.finish_fetch(result, now);
            }
            if let Ok(expiry) = state(&cache, now).parse::<Millis>() {
                assert!(expiry > now);
                if rng.bool() { cache.note_accepted() } else { cache.note_refused() }
            }
        }
    }
}

#[test]
fn a_new_password_and_the_last_that_worked_take_turns_while_they_are_refused() {
    let [old, half, other_half, new] =
        ["old", "n", "ne", "new"].map(|it| Credential::token(it.into()));
    let mut rotation = Rotation::new(old.clone());
    assert!(!rotation.note_refused(&old));
    for wrong in [&half, &other_half] {
        rotation.replace(wrong.clone());
        assert_eq!(rotation.current(), wrong);
        assert!(rotation.note_refused(wrong) && !rotation.note_refused(wrong));
        rotation.note_accepted(&old);
        assert_eq!(rotation.current(), &old);
    }
    rotation.replace(new.clone());
    rotation.note_refused(&new);
    rotation.note_refused(&old);
    assert_eq!(rotation.current(), &new);
    rotation.note_accepted(&new);
    rotation.note_refused(&new);
    assert_eq!(rotation.current(), &new);
}
