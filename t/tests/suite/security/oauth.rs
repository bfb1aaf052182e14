//! Tokens from an OAuth issuer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ngx_kafka_tests::certificates::Certificates;
use ngx_kafka_tests::endpoint::{Answer, Endpoint};
use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::kafka::federated::Listener;
use ngx_kafka_tests::kafka::issuer::{AUDIENCE, TOKEN_SECONDS};
use ngx_kafka_tests::process::SIGTERM;
use ngx_kafka_tests::{Server, Setup, federated_kafka, free_port, lua, wait_until};
use serde_json::json;

use crate::fixtures::login::*;
use crate::fixtures::scene::*;

fn client(url: &str) -> String {
    format!("sasl OAUTHBEARER; sasl_token_url {url}; sasl_user nginx; sasl_password pa55word;")
}

fn token(mint: &Mint, principal: Option<&str>, seconds: u64) -> Answer {
    let token = mint.issue(principal, seconds, &[]);
    Answer::ok(json!({ "access_token": token, "token_type": "Bearer", "expires_in": seconds }))
}

/// Starts an issuer that is out of order until the flag is set.
fn issuer_with_switch(mint: &Mint) -> (Endpoint, Arc<AtomicBool>) {
    let is_up = Arc::new(AtomicBool::new(false));
    let switch = is_up.clone();
    let mint = mint.clone();
    let issuer = Endpoint::start(move |_| match is_up.load(SeqCst) {
        true => token(&mint, None, LONG),
        false => Answer::Status(503, String::new()),
    });
    (issuer, switch)
}

#[test]
fn signed_tokens_of_five_seconds_last_through_an_outage_and_a_reload_under_load() {
    let kafka = federated_kafka!();
    let certificates = Certificates::generate();
    let front = https_front(&certificates, "server", kafka.issuer_port);
    let port = free_port();
    let tunnel = Server::tunnel(port, front.port);
    let url = format!("https://localhost:{port}/realm/token");
    let settings = format!(
        "{} {} sasl_audience {AUDIENCE}; sasl_token_trusted_certificate {}; drain_timeout 60s;",
        kafka.trusting,
        client(&url),
        certificates.path("root.pem")
    );
    let topic = kafka.admin.new_topic(3);
    let mut nginx = numbering(&kafka.address(Listener::Jwt), &settings, &topic).workers(2).start();
    let load = steady_load(&nginx);
    let catch_up = || {
        let sent = load.started();
        wait_until("records", || kafka.admin.count_records(&topic) > sent);
    };
    wait_until("tokens to expire", || tunnel.connections() as u64 > TOKEN_SECONDS);
    catch_up();

    drop(tunnel);
    assert!(nginx.wait_for_log("cannot renew credentials").contains(&url));
    assert!(
        nginx
            .wait_for_log(&format!("OAUTHBEARER authentication failed: {url}"))
            .contains("[error]")
    );
    nginx.reload();
    load.wait_for_more(50);
    let _tunnel = Server::tunnel(port, front.port);
    catch_up();
    nginx.reload();
    catch_up();
    let sent = load.stop();
    nginx.stop();
    assert_exactly_once(&kafka.admin.read(&topic), sent);
    assert!(!nginx.log().contains("eyJ") && !nginx.log().contains("pa55word"));
}

#[test]
fn a_broker_refuses_a_signed_token_for_another_audience() {
    let kafka = federated_kafka!();
    let url = format!("http://127.0.0.1:{}/realm/token", kafka.issuer_port);
    let settings = format!("{} {} sasl_audience other;", kafka.trusting, client(&url));
    let log = assert_held_back(&kafka.address(Listener::Jwt), &settings, &["check the token"]);
    assert!(!log.contains("eyJ"));
}

/// The issuer reads the client's id from the assertion, and makes it the principal.
#[test]
fn an_assertion_file_is_read_for_each_token_and_may_name_another_principal() {
    let kafka = federated_kafka!();
    let assertion = |id: &str| {
        let claims = json!({ "iss": id, "sub": id, "aud": "issuer", "exp": 4_000_000_000_u64 });
        let parts = [r#"{"alg":"RS256"}"#, &claims.to_string(), "signature"];
        parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
    };
    let port = kafka.issuer_port;
    let relay = Endpoint::start(move |call| {
        let kind = format!("Content-Type: {}\r\n", call.header("content-type"));
        let body = call.body.as_bytes();
        let answer = ngx_kafka_tests::http::request(port, "POST /realm/token", &kind, body);
        Answer::Status(answer.status, answer.text().into())
    });
    let settings = format!(
        "{} sasl OAUTHBEARER; sasl_token_url {}; sasl_assertion_file jwt; sasl_audience {AUDIENCE};",
        kafka.trusting,
        relay.url("/")
    );
    let topic = kafka.admin.new_topic(2);
    let setup = numbering(&kafka.address(Listener::Jwt), &settings, &topic);
    let mut nginx = setup.file("jwt", assertion("first")).start();
    let load = steady_load(&nginx);
    wait_until("records", || kafka.admin.count_records(&topic) > 0);
    replace_file(&nginx, "jwt", &assertion("second"));
    wait_until("tokens for the second", || {
        let calls = relay.calls();
        calls.iter().filter(|it| it.fields()["client_assertion"] == assertion("second")).count() > 2
    });
    let sent = load.stop();
    nginx.stop();
    assert_exactly_once(&kafka.admin.read(&topic), sent);
    assert_eq!(nginx.log_lines("Cannot change principals"), [""; 0]);
    assert!(relay.calls().iter().all(|call| call.header("authorization").is_empty()));
}

#[test]
fn opaque_tokens_are_renewed_without_an_error_even_if_each_has_another_principal() {
    let kafka = federated_kafka!();
    std::thread::scope(|scope| {
        for principal in [Some("same"), None] {
            scope.spawn(move || {
                let mint = Mint::new(kafka);
                let copy = mint.clone();
                let issuer = Endpoint::start(move |_| token(&copy, principal, SHORT));
                let (topic, setup) =
                    mint.setup(&(client(&issuer.url("/token?a=b")) + "sasl_scope a/b c;"));
                mint.assert_renews(&topic, &mut setup.start());
                let call = &issuer.calls()[0];
                assert_eq!((&*call.method, &*call.path, &*call.query), ("POST", "/token", "a=b"));
                assert_eq!(call.body, "grant_type=client_credentials&scope=a%2Fb%20c");
                let basic = format!("Basic {}", STANDARD.encode("nginx:pa55word"));
                assert_eq!(call.header("authorization"), basic);
            });
        }
    });
}

#[test]
fn a_consumer_in_lua_has_no_error_when_the_principal_changes() {
    let kafka = federated_kafka!();
    let mint = Mint::new(kafka);
    let copy = mint.clone();
    let issuer = Endpoint::start(move |_| token(&copy, None, SHORT));
    let topic = kafka.admin.new_topic(1);
    let http = cluster(
        &kafka.address(Listener::Known),
        &format!("{} {}", kafka.trusting, client(&issuer.url("/"))),
    );
    let location = format!(
        "location /offset {{ content_by_lua_block {{
             local consumer = package.loaded.consumer
                 or require('resty.kafka.basic-consumer'):new({{}}, {{ cluster = 'default' }})
             package.loaded.consumer = consumer
             assert(consumer:list_offset('{topic}', 0))
         }} }}"
    );
    let nginx = lua::setup(&[], &http, &location).start();
    wait_until("three principals", || {
        assert_eq!(nginx.get("/offset"), 200);
        mint.used() >= 3
    });
}

#[test]
fn each_fault_of_an_issuer_is_named_without_its_words_and_records_wait() {
    let kafka = federated_kafka!();
    fn raw(text: &str) -> Answer {
        Answer::Raw(text.into())
    }
    type Fault = fn() -> Answer;
    let faults: [(Fault, &str); _] = [
        (|| Answer::Silence, "no whole answer within half of \"connect_timeout\""),
        (|| raw(""), "closed the connection without an answer"),
        (|| raw("s3cret\r\n\r\n"), "is not HTTP"),
        (|| Answer::Status(503, "s3cret".into()), "status 503, it is out of order"),
        (|| Answer::Status(400, r#"{"error":"s3cret"}"#.into()), "status 400, it does not accept"),
        (
            || {
                Answer::Status(
                    401,
                    r#"{"error":"invalid_client","error_description":"s3cret"}"#.into(),
                )
            },
            "status 401, invalid_client: check the client id",
        ),
        (|| raw("HTTP/1.1 307 Moved\r\nLocation: /s3cret\r\n\r\n"), "status 307, a redirect"),
        (|| raw("HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n"), "over 64 kB"),
        (|| raw("HTTP/1.1 200 OK\r\nContent-Length: 90\r\n\r\ns3cret"), "in the middle"),
        (|| Answer::Endless("HTTP/1.1 200 OK\r\n\r\n", "s3cret"), "over 64 kB"),
        (|| Answer::Endless("HTTP/1.1 200 OK\r\n", "A: s3cret\r\n"), "over 100 headers"),
        (|| Answer::ok("<html>s3cret"), "is not a JSON object"),
        (|| Answer::ok(r#"{"id_token":"s3cret"}"#), "has no \"access_token\""),
        (|| Answer::ok(r#"{"access_token":"s3cret\r\n\u0001"}"#), "is not one word"),
        (|| Answer::ok(r#"{"access_token":"s3cret","expires_in":0}"#), "has expired"),
    ];
    let mint = Mint::new(kafka);
    let is_mended = Arc::new(AtomicBool::new(false));
    let issuer = Endpoint::start({
        let is_mended = is_mended.clone();
        let mint = mint.clone();
        move |call| match is_mended.load(SeqCst) {
            true => token(&mint, None, LONG),
            false => faults[call.path[1..].parse::<usize>().unwrap()].0(),
        }
    });
    let topic = kafka.admin.new_topic(1);
    let broker = kafka.address(Listener::Crowded);
    let url = |number: usize| issuer.url(&format!("/{number}"));
    let mut http = String::from("kafka_format id $arg_id;");
    for number in 0..faults.len() {
        let login = client(&format!("{}?key=s3cret", url(number)));
        http += &format!(
            "kafka_cluster c{number} {{ brokers {broker}; {login} drain_timeout 60s; }}
             kafka_topic {topic} format=id cluster=c{number};"
        );
    }
    let mut nginx = Setup::serving(http).log_level("debug").start();
    send_numbered(nginx.port, 0..1);
    for (number, (_, cause)) in faults.iter().enumerate() {
        let line = nginx.wait_for_log(&format!("authentication failed: {}: ", url(number)));
        assert!(line.contains(cause) && line.contains("[error]"), "{line}");
    }
    assert_eq!(kafka.admin.count_records(&topic), 0);
    is_mended.store(true, SeqCst);
    nginx.stop();
    assert_eq!(kafka.admin.read(&topic).len(), faults.len());
    let basic = STANDARD.encode("nginx:pa55word");
    assert!(["s3cret", "pa55word", &basic].iter().all(|secret| !nginx.log().contains(secret)));
}

#[test]
fn no_secret_goes_to_an_issuer_that_fails_verification() {
    let kafka = federated_kafka!();
    let certificates = Certificates::generate();
    let issuer = Endpoint::start(|_| Answer::Status(500, String::new()));
    let trusting = format!("sasl_token_trusted_certificate {};", certificates.path("root.pem"));
    // The broker's own settings must not weaken the issuer's verification.
    let lax = "ssl on; ssl_verify off;";
    for (name, trusting, cause) in [
        ("server", "", "is not trusted"),
        ("stranger", &trusting, "is not trusted"),
        ("misnamed", &trusting, "is not for \"localhost\""),
        ("expired", &trusting, "has expired"),
    ] {
        let front = https_front(&certificates, name, issuer.server.port);
        let url = format!("https://localhost:{}/", front.port);
        let settings = format!("{lax} {} {trusting}", client(&url));
        let expected = [&url, "TLS failed", cause, "\"sasl_token_trusted_certificate\""];
        assert_held_back(&kafka.address(Listener::Known), &settings, &expected);
    }
    assert_eq!(issuer.server.connections(), 0);
}

#[test]
fn plain_http_warns_unless_it_is_loopback() {
    for (url, is_exposed) in [
        ("http://issuer.example/token?key=s3cret", true),
        ("http://127.0.0.1.example/", true),
        ("https://issuer.example/", false),
        ("http://localhost:8080/", false),
        ("http://[::1]/", false),
    ] {
        let setup = Setup::new(cluster("a", &format!("ssl on; {}", client(url))));
        let output = setup.test().unwrap();
        assert_eq!(output.contains("shows secrets to the network"), is_exposed, "{output}");
        assert!(!output.contains("s3cret"));
    }
}

#[test]
fn a_revoked_token_is_replaced_long_before_it_would_expire() {
    let kafka = federated_kafka!();
    let mint = Mint::new(kafka);
    let count = AtomicUsize::new(0);
    let copy = mint.clone();
    let issuer = Endpoint::start(move |_| match count.fetch_add(1, SeqCst) {
        0 => Answer::ok(json!({ "access_token": "revoked", "expires_in": LONG })),
        _ => token(&copy, None, LONG),
    });
    let (topic, setup) = mint.setup(&(client(&issuer.url("/")) + "check_at_start off;"));
    let nginx = setup.start();
    send_numbered(nginx.port, 0..10);
    assert_exactly_once(&kafka.admin.wait_for_records(&topic, 10), 10);
    assert_eq!(issuer.calls().len(), 2);
}

#[test]
fn a_check_that_is_repeated_keeps_its_token() {
    let kafka = federated_kafka!();
    let token = Mint::new(kafka).issue(None, LONG, &[]);
    let answer = json!({ "access_token": token, "expires_in": LONG });
    let issuer = Endpoint::start(move |_| Answer::ok(&answer));
    let settings = format!("{} {} check_at_start on;", kafka.trusting, client(&issuer.url("/")));
    let nginx = numbering(&kafka.address(Listener::Known), &settings, "never-created").start();
    nginx.wait_for_log("check failed: topic");
    let logins = kafka.logins(&token);
    wait_until("another check", || kafka.logins(&token) > logins);
    assert_eq!(issuer.calls().len(), 1);
}

#[test]
fn a_worker_that_is_exiting_fetches_a_token_and_logs_in() {
    let kafka = federated_kafka!();
    let mint = Mint::new(kafka);
    let delivers = |is_graceful: bool| {
        let (issuer, is_up) = issuer_with_switch(&mint);
        let (topic, setup) = mint
            .setup(&format!("{} drain_timeout 60s; check_at_start off;", client(&issuer.url("/"))));
        let mut nginx = setup.start();
        send_numbered(nginx.port, 0..10);
        // By then the next attempt is seconds away, and a fast stop cannot wait for it.
        wait_until("three failures", || issuer.calls().len() >= 3);
        wait_until("the last to end", || issuer.server.open_connections() == 0);
        is_up.store(true, SeqCst);
        if is_graceful {
            nginx.stop();
        } else {
            nginx.signal(SIGTERM);
            nginx.wait();
        }
        kafka.admin.count_records(&topic) == 10
    };
    assert!(delivers(true));
    // A fast stop has 1.4 s, which a busy machine may spend on others.
    assert!((0..5).any(|_| delivers(false)));
}

#[test]
fn sixty_four_workers_take_turns_and_back_off() {
    const WORKERS: usize = 64;
    let kafka = federated_kafka!();
    let mint = Mint::new(kafka);
    let (issuer, is_up) = issuer_with_switch(&mint);
    let topic = kafka.admin.new_topic(1);
    let settings = format!("{} buffer 64k; check_at_start off;", client(&issuer.url("/")));
    // Every worker has its first record at the same moment.
    let http = format!(
        "{} lua_shared_dict start 64k;
         init_worker_by_lua_block {{
             ngx.timer.at(0, function()
                 ngx.shared.start:incr('workers', 1, 0)
                 while ngx.shared.start:get('workers') < {WORKERS} do ngx.sleep(0.05) end
                 require('resty.kafka').cluster():send('{topic}', ngx.worker.id() .. '')
             end)
         }}",
        cluster(&kafka.address(Listener::Crowded), &settings)
    );
    let _nginx = lua::setup(&[], &http, "").workers(WORKERS).start();
    wait_until("three rounds of failures", || issuer.calls().len() >= 3 * WORKERS);
    is_up.store(true, SeqCst);
    assert_exactly_once(&kafka.admin.wait_for_records(&topic, WORKERS), WORKERS);
    assert_eq!(mint.used(), WORKERS);

    // A busy machine can only make these times longer.
    let mut times: Vec<_> = issuer.calls().iter().map(|call| call.time).collect();
    times.sort();
    let busiest = |span: Duration| {
        let within = |start: Instant| {
            times.iter().filter(|time| (start..start + span).contains(*time)).count()
        };
        times.iter().copied().map(within).max().unwrap()
    };
    println!("{} calls, at most {} in 100 ms", times.len(), busiest(Duration::from_millis(100)));
    assert!(times[3 * WORKERS - 1] - times[0] > Duration::from_millis(2000));
    assert!(times[WORKERS - 1] - times[0] > Duration::from_millis(600));
}
