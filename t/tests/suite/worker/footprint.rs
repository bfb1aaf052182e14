//! What the module takes from a worker. Speed is measured in `bench/`.

use ngx_kafka_tests::callgrind::{Profile, profiled};
use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{Client, send_numbered};
use ngx_kafka_tests::process::status;
use ngx_kafka_tests::{Nginx, Setup, require_kafka, wait_until};

use crate::fixtures::scene::{Scene, cluster};

/// Allocations, locks and system calls all go through the C library or nginx's pools.
fn is_pure(name: &str) -> bool {
    ["memcpy", "memmove", "memset", "memcmp", "memchr", "strncmp"]
        .iter()
        .any(|it| name.contains(it))
}

#[test]
fn the_log_phase_makes_no_allocation_lock_or_system_call() {
    let broker = FakeBroker::start();
    let http = cluster(&broker.server.address(), "batch_size 8k; buffer 64k; max_request_size 4k;")
        + "kafka_json typed { a '$uri $args' max=40; b $http_body json; c $uri base64; d $status numbers; }
           kafka_topic t key=$uri header=uri:$request_uri if=$request_uri;
           kafka_topic t format=typed;
           kafka_topic t$arg_topic format=id partition=$arg_partition;";
    let options = ["--collect-atstart=no", "--toggle-collect=*module::http::log_phase"];
    let mut nginx = profiled(Setup::serving(http), &options).start();
    send_numbered(nginx.port, 0..1000);
    let mut client = Client::new(nginx.port);
    for query in ["topic=/", "partition=x", &format!("id={}", "9".repeat(5000))] {
        client.send(
            format!("GET /?{query} HTTP/1.1\r\nHost: a\r\nBody: {{\"\\n\":[[1e3]]}}\r\n\r\n")
                .as_bytes(),
        );
    }

    let profile = Profile::of(&mut nginx);
    assert!(profile.instructions() > 1_000_000 && broker.received().records > 1000);
    let functions = profile.functions();
    assert!(functions.iter().any(|(binary, _)| binary.contains("/libc.so")));
    for (binary, name) in functions {
        assert!(!binary.contains("/libc.so") || is_pure(name), "{name} was called");
        assert!(!binary.ends_with("/nginx") || !name.contains("alloc"), "{name} was called");
    }
}

#[test]
fn ecs_otlp_and_the_redactors_allocate_only_from_the_requests_pool() {
    let broker = FakeBroker::start();
    // This pool never has to grow.
    let http = cluster(&broker.server.address(), "")
        + "request_pool_size 64k;
           kafka_redact $a $remote_addr ip; kafka_redact $b $uri$args hash key_file=key;
           kafka_redact $c $request_uri query keep=id; kafka_redact $d $http_body json drop=pw;
           kafka_headers $e request; kafka_headers $f response;
           kafka_json redacted extends=ecs { a $a; b $b; c $c; d $d json; e $e json; f $f json; }
           kafka_topic t format=redacted; kafka_topic t format=otlp;";
    let options = ["--collect-atstart=no", "--toggle-collect=*module::http::log_phase"];
    let setup = Setup::serving(http).file("key", "0123456789abcdef");
    let mut nginx = profiled(setup, &options).start();
    let mut client = Client::new(nginx.port);
    for _ in 0..100 {
        client.send(b"GET /?id=1&sig=2 HTTP/1.1\r\nHost: a\r\nBody: {\"pw\":[1]}\r\n\r\n");
    }

    let profile = Profile::of(&mut nginx);
    assert!(profile.instructions() > 1_000_000 && broker.received().records == 200);
    for (binary, name) in profile.functions() {
        // Request ids come from the kernel. From glibc 2.41 on, the wrapper has a helper for that.
        let is_allowed =
            is_pure(name) || name.contains("getrandom") || name.ends_with("syscall_cancel");
        assert!(!binary.contains("/libc.so") || is_allowed, "{name} was called");
    }
}

#[test]
fn a_worker_that_keeps_up_has_at_most_three_megabytes_more() {
    require_kafka!();
    const STEP: usize = 1_000;
    let query = "q".repeat(150);
    let peak = |nginx: &Nginx, keep_up: &dyn Fn(usize)| {
        let mut client = Client::new(nginx.port);
        // Three times round the default ring.
        for step in 1..=100 {
            (0..STEP).for_each(|number| assert_eq!(client.get(&format!("/{number}?{query}")), 204));
            keep_up(step * STEP);
        }
        status(nginx.workers()[0], "VmHWM")
    };
    let without = peak(&Setup::serving("").without_module().start(), &|_| {});
    let scene = Scene::serving(3, "", "kafka_topic @TOPIC@;");
    let with = peak(&scene.nginx, &|sent| {
        wait_until("Kafka to keep up", || {
            scene.kafka.count_records(&scene.topic) + STEP / 2 >= sent
        });
    });
    println!("resident at the peak: {without} kB without the module, {with} kB with it");
    assert!(with <= without + 3 * 1024, "{with} kB against {without} kB");
}

#[test]
fn a_worker_without_address_space_for_its_buffer_says_so_and_serves_requests() {
    // The first is too little for the ring, and the second for its links.
    for megabytes in [2_000_u64, 2_500] {
        let http = "kafka_cluster { brokers 127.0.0.1:1; buffer 2g; } kafka_topic t;";
        let limit = format!("--as={}", megabytes << 20);
        let nginx = Setup::serving(http).under(&["prlimit", &limit]).start();
        assert_eq!(nginx.get("/"), 204);
        assert!(nginx.wait_for_log("Cannot allocate memory").contains("so this worker has one of"));
    }
}
