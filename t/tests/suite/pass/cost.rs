//! What one request to `kafka_pass` can make a worker spend.

use ngx_kafka_tests::callgrind::{Profile, profiled};
use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::process::status;
use ngx_kafka_tests::{Setup, free_port, require_kafka};

use crate::fixtures::pass::*;
use crate::fixtures::scene::{cluster, texts};

const LONG: usize = 7000;
const ONLY_THE_BODY: [&str; 3] = [
    "--collect-atstart=no",
    "--toggle-collect=*::module::http::on_body",
    "--toggle-collect=*sliced::run_slice",
];

const MAPS: &str = r#"
    map $kafka_body $initial { ~^(.) $1; }
    map $http_user_agent $browser { ~(?<family>Firefox)/ firefox; default other; }
    map $family $is_known { '' no; default yes; }
    map $browser:$kafka_body $pair { ~^(.).*:(.) $1$2; }
    map $http_user_agent$kafka_body $mixed { ~(.)$ $1; }
    map $arg_long$kafka_body $with_argument { default a; }
    map $http_user_agent $fresh { volatile; ~Firefox firefox; }
    map $arg_last:$kafka_body $both { default a; }
    map $kafka_trace_id$kafka_span_id$kafka_body $traced { default a; }
    kafka_format agent $http_user_agent;
    kafka_format whole escape=none $request_body;
    kafka_json cut { agent $http_user_agent number; }
"#;

fn setup(brokers: &str, locations: &str) -> Setup {
    let http = cluster(brokers, "buffer 256m; drain_timeout 0;") + MAPS + &server(locations);
    Setup::new(http).with_status()
}

/// A query string and headers, each with `padding` bytes that a search has to get past.
fn padded(padding: usize) -> (String, String) {
    let padding = "x".repeat(padding);
    (format!("?long={padding}&last=1"), format!("{GZIP}User-Agent: {padding} Firefox/1\r\n"))
}

#[test]
fn a_map_of_a_long_header_beside_a_map_of_each_line_takes_little_memory() {
    let sink = FakeBroker::old();
    let location = "location / { kafka_pass t split=lines key=$initial header=browser:$browser; }";
    let nginx = setup(&sink.server.address(), location).start();
    let response = post_with(&nginx, "/", &padded(LONG).1, gzip("a\n".repeat(100_000)));
    assert_eq!((response.status, sink.records("t")), (200, 100_000));
    let peak = status(nginx.workers()[0], "VmHWM");
    println!("{peak} kB at the peak");
    assert!(peak < 40_000, "{peak} kB");
}

#[test]
fn what_does_not_depend_on_the_line_is_evaluated_for_the_request_and_not_for_each_line() {
    const LINES: usize = 2000;
    let location = "location / {
        kafka_pass t split=lines ack=buffer key=$pair$initial
                   header=a:$browser header=b:$family$is_known header=c:$arg_last$arg_none$both;
    }";
    let instructions = |padding| {
        let setup = setup(&format!("127.0.0.1:{}", free_port()), location);
        let mut nginx = profiled(setup, &ONLY_THE_BODY).start();
        let (query, headers) = padded(padding);
        let response = post_with(&nginx, &format!("/{query}"), &headers, gzip("a\n".repeat(LINES)));
        assert_eq!(response.status, 202);
        Profile::of(&mut nginx).instructions()
    };
    let short = instructions(1);
    let long = instructions(LONG);
    println!("{short} instructions with a short header and query, and {long} with long ones");
    // Even to copy the padding once for each line would take more.
    assert!(short > 1000 * LINES as u64 && long < short + 100 * LONG as u64);
}

#[test]
fn the_headers_are_searched_for_a_trace_once_and_not_for_each_line() {
    const LINES: usize = 1000;
    const HEADERS: usize = 500;
    let location = "location / {
        kafka_pass t split=lines ack=buffer format=otlp key=$traced
                   header=trace:$kafka_trace_id header=span:$kafka_span_id;
    }";
    let instructions = |headers| {
        let setup = setup(&format!("127.0.0.1:{}", free_port()), location);
        let mut nginx = profiled(setup, &ONLY_THE_BODY).start();
        let response = post_with(&nginx, "/", &"a: 1\r\n".repeat(headers), "a\n".repeat(LINES));
        assert_eq!(response.status, 202);
        Profile::of(&mut nginx).instructions()
    };
    let [few, many] = [1, HEADERS].map(instructions);
    println!("{few} instructions with one header, and {many} with many");
    assert!(few > 1000 * LINES as u64 && many < few + (HEADERS * LINES) as u64);
}

#[test]
fn a_request_whose_lines_would_each_repeat_much_of_it_is_refused_cheaply() {
    let parameters = [
        "header=agent:$http_user_agent",
        "key=$arg_long",
        "key=$request_uri",
        "key=$1",
        "format=agent",
        "format=json",
        "format=cut",
        "format=whole",
        "key=$mixed",
        "key=$with_argument",
        "key=$fresh",
    ];
    for parameter in parameters {
        let sink = FakeBroker::old();
        let location = format!("location ~ ^/(.*) {{ kafka_pass t split=lines {parameter}; }}");
        let nginx = setup(&sink.server.address(), &location).start();
        let send = |padding, lines| {
            let (query, headers) = padded(padding);
            let target = format!("/{}{query}", "y".repeat(padding));
            post_with(&nginx, &target, &headers, gzip("a\n".repeat(lines)))
        };
        // nginx allocates values of this size one by one, and the shorter ones below in blocks.
        assert_refusal(&send(4050, 100_000), 413, "too_large");
        let peak = status(nginx.workers()[0], "VmHWM");
        println!("{parameter}: {peak} kB at the peak");
        assert!(peak < 40_000, "{parameter}: {peak} kB");

        let response = send(1000, 100_000);
        assert_refusal(&response, 413, "too_large");
        assert!(response.text().contains("repeat"), "{parameter}: {}", response.text());
        assert_eq!(send(4050, 50).status, 200, "{parameter}");
        nginx.wait_for_counts(&[("delivered", 50), ("refused.too_large", 200_000)]);
        assert_eq!(sink.records("t"), 50);
    }
}

#[test]
fn a_long_topic_from_the_request_counts_as_repeated() {
    let sink = FakeBroker::old();
    let location = "location / { kafka_pass $arg_topic split=lines ack=buffer; }";
    let nginx = setup(&sink.server.address(), location).start();
    let send = |len| post(&nginx, &format!("/?topic={}", "t".repeat(len)), "a\n".repeat(100_000));
    assert_refusal(&send(249), 413, "too_large");
    assert_eq!(send(50).status, 202);
}

#[test]
fn many_maps_of_each_line_are_not_held_against_the_client() {
    let numbers = || 0..50;
    let maps: String =
        numbers().map(|it| format!("map $kafka_body $field{it} {{ ~^(.) $1; }}")).collect();
    let fields: String = numbers().map(|it| format!("$field{it}")).collect();
    let sink = FakeBroker::old();
    let location = format!("location / {{ kafka_pass t split=lines key={fields}; }}");
    let nginx =
        Setup::new(cluster(&sink.server.address(), "") + &maps + &server(&location)).start();
    assert_eq!(post(&nginx, "/", format!("{}\n", "a".repeat(999)).repeat(200)).status, 200);
}

#[test]
fn whatever_depends_on_the_line_is_still_evaluated_for_each() {
    require_kafka!();
    let maps = r#"
        map $kafka_body $has_user { ~user=(?<user>\w+) yes; default no; }
        map $user $greeting { '' nobody; default hello-$user; }
        map $http_user_agent $browser { ~(?<family>Firefox)/ firefox; }
        map $kafka_body $late { ~^late $browser; default early; }
        map $browser:$has_user $pair { default $browser-$has_user; }
        kafka_format f '$has_user $user $greeting $late $pair $family $arg_a';
        log_format after '$arg_a $has_user'; access_log after.log after;
    "#;
    let locations = "location / {
                         error_page 404 = /again?a=2; set $early $arg_a;
                         kafka_pass @TOPIC@ split=lines format=f partition=$arg_p;
                     }
                     location /again { kafka_pass @TOPIC@ split=lines format=f; }";
    let mut scene = scene(1, "", maps, locations);
    let body = "none\nuser=a\nlate\nlate user=b\nnone";
    for target in ["/?a=1", "/?a=1&p=7"] {
        assert_eq!(post_with(&scene.nginx, target, "User-Agent: Firefox/1\r\n", body).status, 200);
    }
    let expected = [1, 2].map(|argument| {
        [
            "no - nobody early firefox-no",
            "yes a hello-a early firefox-yes",
            "no - nobody firefox firefox-no",
            "yes b hello-b firefox firefox-yes",
            "no - nobody early firefox-no",
        ]
        .map(|start| format!("{start} Firefox {argument}"))
    });
    assert_eq!(texts(&scene.finish()), expected.concat());
    assert_eq!(scene.nginx.folder().text("after.log"), "1 no\n2 no\n");
}
