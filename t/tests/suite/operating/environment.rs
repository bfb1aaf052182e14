//! Settings and variables that come from the environment.

use std::process::Command;

use ngx_kafka_tests::callgrind::{Profile, profiled};
use ngx_kafka_tests::http::{request, send_numbered, send_raw};
use ngx_kafka_tests::kafka::secured::{Listener, Secured, USER};
use ngx_kafka_tests::kafka::{self, Admin};
use ngx_kafka_tests::{
    Nginx, Setup, free_port, nginx_binary, require_kafka, require_secured_kafka, unique, wait_until,
};

use crate::fixtures::scene::*;

const PORTABLE: &str = "
    kafka_cluster {
        brokers_env BROKERS;
        compression_env COMPRESSION default=none;
        ssl_env SSL default=off;
        ssl_trusted_certificate_env AUTHORITY default=;
        sasl_env SASL default=;
        sasl_user_env SASL_USER default=;
        sasl_password_env SASL_PASSWORD default=;
    }
    kafka_env $topic TOPIC;
    kafka_env $pod POD default=none;
    kafka_format id $arg_id;
    kafka_topic $topic format=id header=pod:$pod;";

fn with_environment(setup: Setup, variables: &[impl AsRef<str>]) -> Setup {
    let variables = variables.iter().map(AsRef::as_ref);
    setup.under(&["env"].into_iter().chain(variables).collect::<Vec<_>>())
}

/// Runs `nginx -s reload` without any of the master's variables.
fn reload_from_a_shell(nginx: &Nginx) {
    let old = nginx.workers();
    let mut command = Command::new(nginx_binary());
    command.env_clear().arg("-p").arg(nginx.folder().path());
    let output = command.args(["-c", "nginx.conf", "-e", "stderr", "-s", "reload"]).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    wait_until("the old workers to go", || nginx.workers().iter().all(|id| !old.contains(id)));
}

fn assert_runs_on(kafka: &Admin, variables: &[String], pod: &str) {
    let topic = kafka.new_topic(2);
    let variables = [variables, &[format!("TOPIC={topic}")]].concat();
    let mut nginx = with_environment(Setup::serving(PORTABLE).upgradable(), &variables).start();
    send_numbered(nginx.port, 0..100);
    reload_from_a_shell(&nginx);
    send_numbered(nginx.port, 100..200);
    nginx.upgrade();
    send_numbered(nginx.port, 200..300);
    reload_from_a_shell(&nginx);
    send_numbered(nginx.port, 300..400);
    nginx.stop();
    let records = kafka.read(&topic);
    assert_exactly_once(&records, 400);
    assert!(records.iter().all(|record| record.headers == format!("pod={pod}")));
    assert!(!nginx.log().contains("s3cret"));
}

#[test]
fn one_configuration_runs_against_two_clusters_through_reloads_and_an_upgrade() {
    require_secured_kafka!();
    let plain = kafka::shared();
    assert_runs_on(&plain, &[format!("BROKERS={}", plain.brokers()), "POD=".into()], "none");

    let secured = Secured::shared();
    let variables = [
        format!("BROKERS={0}, {0}\r\n", secured.address(Listener::SaslOverTls)),
        "COMPRESSION=zstd  level=2".into(),
        "SSL=on".into(),
        format!("AUTHORITY={}", secured.certificates.text("root.pem")),
        "SASL=SCRAM-SHA-512".into(),
        format!("SASL_USER={}", USER.0),
        format!("SASL_PASSWORD={}\n", USER.1),
        "POD=web-0".into(),
    ];
    assert_runs_on(&secured.admin, &variables, "web-0");
}

#[test]
fn the_user_may_come_from_a_file() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    assert_delivers(&kafka.admin, |topic| {
        let settings = "sasl SCRAM-SHA-256; sasl_user_file user; sasl_password_file password;";
        numbering(&kafka.address(Listener::Sasl), settings, topic)
            .file("user", format!("\u{feff}{}\r\n", USER.0))
            .file("password", USER.1)
    });
}

#[test]
fn every_setting_has_the_form_and_names_a_missing_variable() {
    let message = Setup::new("kafka_cluster { nonsense 1; }").test().unwrap_err();
    let list = message.split_once("expected ").unwrap().1.lines().next().unwrap();
    let settings: Vec<_> = list.split('"').skip(1).step_by(2).collect();
    assert!(settings.len() > 15);
    for setting in settings {
        let setup = Setup::new(format!("kafka_cluster {{\n{setting}_env NO_SUCH; }}"));
        let message = setup.test().unwrap_err();
        assert!(message.contains("\"NO_SUCH\" is not set"), "{message}");
        assert!(message.contains("http.conf:2"), "{message}");
    }
}

#[test]
fn mistakes_are_named_and_secrets_are_not() {
    let block = |settings| format!("kafka_cluster {{ brokers a; {settings} }}");
    for (http, expected) in [
        (block("acks_env EMPTY;"), "\"EMPTY\" is empty"),
        (block("acks_env WORDS;"), "variable \"WORDS\": invalid value \"a b\" for \"acks\""),
        (block("send_rate_env WORDS;"), "variable \"WORDS\": invalid value \"a\""),
        (block("resolver_env RESOLVER;"), "valid=x"),
        (block("brokers_env WORDS;"), "duplicate \"brokers\""),
        (block("sasl_password_env $s3cret;"), "without \"$\""),
        (block("sasl_password_env A=s3cret;"), "without \"$\" or \"=\""),
        (block("sasl_password_env A s3cret;"), "VARIABLE [default=text]"),
        (block("acks_env A sasl_password s3cret;"), "missing \";\""),
        (block("sasl_user a; sasl_user_file /proc/version;"), "cannot both"),
        ("kafka_env $a NO_SUCH;".into(), "\"NO_SUCH\" is not set"),
        ("kafka_env a WORDS;".into(), "a variable, such as"),
        ("kafka_env $a;".into(), "VARIABLE [default=text]"),
        ("kafka_env $host WORDS;".into(), "duplicate \"host\""),
        ("map $host $a { } kafka_env $a WORDS;".into(), "duplicate \"a\""),
        ("kafka_env $a WORDS; server { set $a 1; }".into(), "duplicate \"a\""),
        (block("") + "kafka_topic t.$a; kafka_env $a WORDS;", "invalid topic \"t.a b\""),
    ] {
        let variables = ["EMPTY=\n", "WORDS=a b", "RESOLVER=127.0.0.1 valid=x"];
        let message = with_environment(Setup::new(&http), &variables).test().expect_err(&http);
        assert!(message.contains(expected) && !message.contains("s3cret"), "{http}\n{message}");
    }
}

#[test]
fn a_secret_in_place_of_its_files_name_is_not_shown() {
    for setting in [
        "ssl_certificate_key",
        "ssl_password_file",
        "sasl_password_file",
        "sasl_token_file",
        "sasl_assertion_file",
        "sasl_keytab",
    ] {
        for value in ["s3cret".into(), "s3cret/".repeat(1000)] {
            let setup = Setup::new(cluster("a", &format!("{setting}_env SECRET;")));
            let message = with_environment(setup, &[format!("SECRET={value}")]).test().unwrap_err();
            assert!(!message.contains("s3cret"), "{message}");
            assert!(
                message.contains("\"SECRET\"") && message.contains("a file's name"),
                "{message}"
            );
        }
    }
    let login = "sasl SCRAM-SHA-256; sasl_user a; sasl_password_file_env FILE;";
    let setup = Setup::new(cluster("a", login)).file("my password", "s3cret");
    with_environment(setup, &["FILE=my password"]).test().unwrap();
}

#[test]
fn a_reference_to_a_variable_stays_literal_and_is_warned_of() {
    let test = |user: &str, password: &str| {
        let login = format!("sasl SCRAM-SHA-256; sasl_user {user}; sasl_password {password};");
        Setup::new(format!("kafka_cluster {{ brokers a; {login} }}")).test().unwrap()
    };
    for password in ["$s3cret", "${s3cret}", "'$(s3cret)'", "'${A:-s3cret}'"] {
        let message = test("a", password);
        assert!(message.contains("\"sasl_password_env NAME\""), "{message}");
        assert!(!message.contains("s3cret"), "{message}");
    }
    assert!(test("web-$HOSTNAME", "a").contains("\"sasl_user_env NAME\""));
    for password in ["pa$sword", "$2y$10$abc", "$a!b"] {
        assert!(!test("$ConnectionString", password).contains("[warn]"), "{password}");
    }
    let message = Setup::new("kafka_cluster { brokers $BROKERS; }").test().unwrap_err();
    assert!(message.contains("\"brokers_env NAME\""), "{message}");
}

#[test]
fn a_constant_is_a_variable_everywhere_and_makes_a_literal_topic() {
    require_kafka!();
    let kafka = kafka::shared();
    // Kafka is asked to create only literal topics.
    let topic = unique("constant");
    let cluster = format!("kafka_cluster {{ brokers {}; }}", kafka.brokers());
    let shared = format!(
        "{cluster} kafka_env $odd ODD; kafka_format f escape=json '$ODD $given';
         kafka_topic $later format=f; kafka_env $later TOPIC; kafka_env $given GIVEN;"
    );
    let port = free_port();
    let main = format!(
        "env GIVEN=here; stream {{ {shared} server {{ listen 127.0.0.1:{port}; return $odd; }} }}"
    );
    let http = format!("{shared} server {{ listen 127.0.0.1:@PORT@; return 200 $odd; }}");
    let setup = Setup::new(http).with_module("ngx_stream").main(&main);
    let variables = ["ODD=a\"$b", "GIVEN=outside", &format!("TOPIC={topic}")];
    let nginx = with_environment(setup, &variables).start();
    assert_eq!(request(nginx.port, "GET /", "", b"").text(), "a\"$b");
    assert_eq!(send_raw(port, b""), b"a\"$b");
    assert_eq!(texts(&kafka.wait_for_records(&topic, 2)), ["a\\\"$b here"; 2]);
}

/// A record's cost changes once its topic's partitions are known, so no broker may answer.
fn closed_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

#[test]
fn a_constant_costs_a_request_what_its_text_does() {
    let closed = closed_address();
    let measure = |text: &str| {
        let http = format!(
            "kafka_cluster {{ brokers {closed}; linger 1h; }} kafka_env $pod POD default=web;
             kafka_json j {{ pod {text}; }} kafka_topic t.{text} format=j key={text};"
        );
        let options = ["--collect-atstart=no", "--toggle-collect=*log_phase"];
        let mut nginx = profiled(Setup::serving(http), &options).start();
        send_numbered(nginx.port, 0..200);
        Profile::of(&mut nginx).instructions()
    };
    let literal = measure("web");
    let constant = measure("$pod");
    assert!(literal > 20_000 && constant.abs_diff(literal) < literal / 100, "{constant} {literal}");
}

#[test]
fn the_error_log_the_check_dead_letters_and_max_age_cost_a_request_nothing() {
    // A time is formatted anew in each second, so a line that had one would count the seconds too.
    const LOGGING: &str = "kafka_json j { uri $request_uri; host $host; status $status; }
                           kafka_topic t format=j;";
    let closed = closed_address();
    let measure = |settings: &str, http: &str| {
        let http = cluster(&closed, &format!("linger 1h; {settings}")) + http;
        let options = ["--collect-atstart=no", "--toggle-collect=ngx_http_process_request"];
        let mut nginx = profiled(Setup::serving(http + LOGGING), &options).start();
        send_numbered(nginx.port, 0..1000);
        // What glibc's `free` costs nginx depends on where the heap happens to have holes.
        Profile::of(&mut nginx).instructions_in("ngx_kafka_module")
    };
    let without = measure("check_at_start off; spool spool;", "");
    let with = measure("dead_letter d; spool spool max_age=1h;", "kafka_error_log e;");
    println!("instructions: {without} without, {with} with");
    assert!(without > 400_000 && with < without + without / 500, "{with} {without}");
}
