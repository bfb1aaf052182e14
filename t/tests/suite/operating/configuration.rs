//! What `nginx -t` accepts, and what it says about the rest.

use ngx_kafka_tests::{Setup, free_port, wait_until};

const CLUSTER: &str = "kafka_cluster { brokers 127.0.0.1:9092; }";

/// The mistake is on line 2, and the message has all of `expected`.
#[track_caller]
pub fn assert_refused(http: String, expected: &[&str]) {
    let message = Setup::new(&http).test().expect_err(&http);
    let line = message.lines().find(|line| line.contains("[emerg]")).unwrap();
    assert!(line.ends_with("/http.conf:2"), "{http}\n{message}");
    for text in expected {
        assert!(line.contains(text), "{http}\n{message}\nlacks {text}");
    }
}

#[test]
fn a_bad_cluster_setting_names_its_place_its_value_and_what_is_allowed() {
    let cases: &[(&str, &[&str])] = &[
        ("acks 2", &["\"2\"", "\"all\", \"-1\", \"1\" or \"0\""]),
        ("acks", &["acks all|1|0"]),
        ("acks 1 0", &["acks all|1|0"]),
        ("acks 1; acks 0", &["duplicate \"acks\""]),
        ("acks 1; idempotence on", &["acks 1", "acks all"]),
        ("idempotence on; acks 0", &["acks 0", "acks all"]),
        ("idempotence yes", &["\"yes\"", "\"on\" or \"off\""]),
        ("partitioner random", &["\"random\"", "\"murmur2\" or \"crc32\""]),
        ("linger 100", &["\"100\"", "unit"]),
        ("linger soon", &["\"soon\"", "a time"]),
        ("linger ''", &["\"\"", "a time"]),
        ("retry_backoff 100", &["\"100\"", "unit"]),
        ("retry_backoff 1s max=5", &["\"5\"", "unit"]),
        ("retry_backoff 1s max=10ms", &["\"10ms\"", "from 1000ms"]),
        ("retry_backoff 1s 2s", &["\"2s\"", "max=time"]),
        ("buffer 3g", &["\"3g\"", "4k to 2g"]),
        ("buffer 16mb", &["\"16mb\"", "4k to 2g"]),
        ("batch_size 0", &["\"0\"", "1 to 1g"]),
        ("max_request_size 100", &["\"100\"", "1k to 100m"]),
        ("connect_timeout 0", &["\"0\"", "1ms to 24h"]),
        ("request_timeout 1y", &["\"1y\"", "1ms to 24h"]),
        ("idle_timeout -1", &["\"-1\"", "to 24h"]),
        ("metadata_max_age x", &["\"x\"", "to 24h"]),
        ("topic_timeout x", &["\"x\"", "to 24h"]),
        ("drain_timeout x", &["\"x\"", "to 24h"]),
        ("auto_create_topics on", &["\"on\"", "\"literal\", \"all\" or \"off\""]),
        ("max_topics 0", &["\"0\"", "1 to 100000"]),
        ("client_id ''", &["\"\"", "1 to 255 bytes"]),
        ("compression brotli", &["\"brotli\"", "\"lz4\" or \"zstd\""]),
        ("compression gzip level=10", &["\"10\"", "1 to 9"]),
        ("compression gzip 5", &["\"5\"", "level=n"]),
        ("compression snappy level=1", &["\"level=1\"", "no levels"]),
        ("send_rate 1m", &["\"1m\"", "bytes=size"]),
        ("send_rate records=0", &["\"0\"", "1 to"]),
        ("resolver 127.0.0.1 valid=x", &["valid=x"]),
        ("lingre 5ms", &["\"lingre\"", "\"linger\""]),
        ("spool a max_size=1k", &["\"1k\"", "1m to 1024g"]),
        ("spool a after=soon", &["\"soon\"", "a time"]),
        ("spool a max_age=0", &["\"0\"", "1s to 365d"]),
        ("spool max_age=1d", &["a directory first"]),
        ("dead_letter a/b", &["\"a/b\"", "a topic name has"]),
        ("spool a 1g", &["\"1g\"", "max_size=size"]),
        ("spool max_size=1g", &["a directory first"]),
    ];
    for (setting, expected) in cases {
        assert_refused(format!("kafka_cluster {{ brokers a;\n{setting};\n}}"), expected);
    }
}

#[test]
fn security_settings_that_do_not_go_together_are_refused() {
    let cases: &[(&str, &[&str])] = &[
        ("ssl yes;", &["\"yes\"", "\"on\" or \"off\""]),
        ("ssl on; ssl_protocols SSLv3;", &["\"SSLv3\"", "\"TLSv1.3\""]),
        ("ssl on; ssl_name 'a b';", &["\"a b\"", "a name or an IP address"]),
        ("ssl_verify off;", &["\"ssl_verify\" needs \"ssl on\""]),
        ("ssl on; ssl_certificate data:x;", &["needs \"ssl_certificate_key\""]),
        ("ssl on; ssl_certificate_key data:x;", &["needs \"ssl_certificate\""]),
        ("sasl NTLM;", &["\"NTLM\"", "\"OAUTHBEARER\" or \"GSSAPI\""]),
        ("sasl PLAIN; sasl_user a;", &["\"sasl_password\" or \"sasl_password_file\""]),
        ("sasl_user a;", &["\"sasl_user\" needs \"sasl\""]),
        ("sasl OAUTHBEARER;", &["needs \"sasl_token_file\""]),
        ("sasl OAUTHBEARER; sasl_user a;", &["\"sasl_user\" needs", "PLAIN or SCRAM"]),
        ("sasl PLAIN; sasl_extension a b;", &["\"sasl_extension\" needs", "OAUTHBEARER"]),
        ("sasl_extension auth b;", &["\"auth\"", "a key of letters"]),
        ("sasl_extension a b; sasl_extension a c;", &["duplicate \"sasl_extension\" \"a\""]),
        ("sasl_password '';", &["not empty"]),
        ("sasl_password a; sasl_password_file /proc/version;", &["cannot both"]),
    ];
    for (settings, expected) in cases {
        assert_refused(format!("\nkafka_cluster {{ brokers a; {settings} }}"), expected);
    }
    assert_refused(
        "kafka_cluster {\nbrokers PLAINTEXT://a;\nssl on; }".into(),
        &["expected SSL://"],
    );
    let agreeing = "brokers sasl_ssl://a:9093; ssl on; sasl plain; sasl_user a; sasl_password b;";
    assert!(
        !Setup::new(format!("kafka_cluster {{ {agreeing} }}")).test().unwrap().contains("[warn]")
    );
}

#[test]
fn a_mistake_near_a_password_does_not_show_it() {
    for settings in [
        "brokers a; sasl_password s3cret s3cret;",
        "brokers a; sasl_password a;s3cret;",
        "brokers a sasl_password s3cret;",
        "brokers kafka://user:s3cret@a:1;",
        "brokers kafka://user:s3cret,more@a:1;",
        "brokers 'SharedAccessKey=s3cret;Endpoint=sb://a/';",
        "brokers a; sasl.password=s3cret;",
        "brokers a; ssl_certificate_key '-----BEGIN s3cret';",
        "brokers a; ssl on; ssl_certificate data:s3cret; ssl_certificate_key data:s3cret;",
    ] {
        let message = Setup::new(format!("kafka_cluster {{ {settings} }}")).test().unwrap_err();
        assert!(message.contains("http.conf:1") && !message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_bad_broker_is_named() {
    for (broker, expected) in [
        ("a:0", "1 to 65535"),
        ("a:port", "1 to 65535"),
        ("::1:9092", "brackets"),
        ("$host", "a name or an IP address"),
        ("SSL://a:9093", "PLAINTEXT://"),
        ("SASL_SSL://a:9093", "PLAINTEXT://"),
        ("kafka+ssl://a:9096", "\"ssl on\""),
        ("tls://a:9093", "\"ssl on\""),
        ("https://a:443", "PLAINTEXT://"),
        ("a:1|b:2", "spaces or commas"),
        ("a:2181/kafka", "no path"),
    ] {
        assert_refused(
            format!("kafka_cluster {{\nbrokers good,{broker};\n}}"),
            &[broker, expected],
        );
    }
}

#[test]
fn a_list_that_cannot_be_taken_as_pasted_says_what_to_change() {
    for (list, expected) in [
        ("a:1;b:2", "\";\" ends the list"),
        ("bootstrap.servers=a:1,b:2", "leave out \"bootstrap.servers=\""),
        ("KAFKA_URL=kafka+ssl://a:1", "leave out \"KAFKA_URL=\""),
        ("kafka://user:word@a:1", "\"sasl_user\""),
    ] {
        assert_refused(format!("kafka_cluster {{\nbrokers {list};\n}}"), &[expected]);
    }
}

#[test]
fn a_pasted_list_gives_each_of_its_brokers() {
    let ports = [free_port(), free_port()];
    let lists = [
        "'@A;@B;'",
        "kafka://@A/,tcp://@B",
        "kafka+ssl://@A,KAFKA+SSL://@B; ssl on; ssl_verify off",
        r#"'["@A", "@B"]'"#,
        "[@A, @B]",
        "'@A,\u{a0}@B\r\n'",
    ];
    let mut http = String::new();
    for (name, list) in lists.iter().enumerate() {
        let list = list.replace("@A", &format!("127.0.0.1:{}", ports[0]));
        let list = list.replace("@B", &format!("127.0.0.1:{}", ports[1]));
        http += &format!("kafka_cluster {name} {{ brokers {list}; }}");
        http += &format!("kafka_topic t cluster={name};");
    }
    let nginx = Setup::serving(http).with_status().start();
    nginx.get("/");
    for name in 0..lists.len() {
        for port in ports {
            let gauge = format!("broker_up{{cluster=\"{name}\",broker=\"127.0.0.1:{port}\"}} 0");
            wait_until(&gauge, || nginx.metrics().contains(&gauge));
        }
    }
}

#[test]
fn a_bad_directive_names_its_place_its_value_and_what_is_allowed() {
    let cases: &[(&str, &[&str])] = &[
        ("kafka_cluster other {\n}", &["\"other\"", "brokers"]),
        ("kafka_cluster a b { brokers a; }", &["[name]"]),
        ("kafka_cluster lua/1 { brokers a; }", &["\"lua/1\"", "marks other clusters"]),
        (
            "kafka_cluster a { brokers a; spool x; } kafka_cluster b { brokers a; spool x/; }",
            &["same path name"],
        ),
        ("server { location / { kafka_status xml; } }", &["\"xml\"", "\"json\" or \"prometheus\""]),
        ("server { location / { kafka_status; kafka_status; } }", &["can have one"]),
        (CLUSTER, &["duplicate", "\"default\""]),
        ("kafka_topic;", &["kafka_topic topic [format=name]"]),
        ("kafka_topic a/b;", &["\"a/b\"", "letters, digits"]),
        ("kafka_topic ..;", &["\"..\"", "letters, digits"]),
        ("kafka_topic logs/$host;", &["\"logs/$host\"", "letters, digits"]),
        ("kafka_topic __$host;", &["\"__$host\"", "may not start with"]),
        ("kafka_topic t partition=x$arg_p;", &["\"x$arg_p\"", "a number"]),
        ("kafka_topic off key=1;", &["\"key=1\"", "nothing after"]),
        ("kafka_topic t json;", &["\"json\"", "format=name"]),
        ("kafka_topic t format=nope;\n", &["\"nope\"", "\"json\" or \"combined\""]),
        ("log_format main $host; kafka_topic t format=main;\n", &["\"main\"", "\"kafka_format\""]),
        ("kafka_topic t cluster=nope;\n", &["\"nope\"", "expected \"default\""]),
        ("kafka_topic t key=a key=b;", &["duplicate \"key=\"", "\"b\""]),
        ("kafka_topic t partition=-1;", &["\"-1\"", "0 to 2147483647"]),
        ("kafka_topic t header=name;", &["\"name\"", "name:value"]),
        ("kafka_topic t header=$host:x;", &["\"$host:x\"", "no variables"]),
        ("kafka_topic t key=$no_such;\n", &["unknown \"no_such\" variable"]),
        ("kafka_format f;", &["escape=default|json|none"]),
        ("kafka_format f escape=xml $host;", &["\"xml\"", "\"default\", \"json\" or \"none\""]),
        ("kafka_format f '${host';", &["${host", "expected $name"]),
        ("kafka_format f $no_such;\n", &["unknown \"no_such\" variable"]),
        ("kafka_format f x; kafka_json F { a 1; }", &["duplicate format \"F\""]),
        ("kafka_json j {\n}", &["\"j\"", "at least one field"]),
        ("kafka_json j { a;\n}", &["\"a\"", "field value [type]"]),
        ("kafka_json j { a 1 int;\n}", &["\"int\"", "\"number\""]),
        ("kafka_json j { a 1 max=big;\n}", &["\"big\"", "a size"]),
        ("kafka_json j { a 1; a.b 2;\n}", &["\"a.b\"", "both a value and an object"]),
        ("kafka_capture;", &["[request=size] [response=size] | off"]),
        ("kafka_capture on;", &["\"on\"", "request=size"]),
        ("kafka_capture off request=1k;", &["\"off\" alone"]),
        ("kafka_capture request=17m;", &["\"17m\"", "to 16m"]),
        ("kafka_capture response=all;", &["\"all\"", "to 16m"]),
        ("kafka_capture request=1 request=2;", &["duplicate \"request=\""]),
        ("kafka_capture request=1; kafka_capture response=1;", &["duplicate \"kafka_capture\""]),
        ("server { location / { if ($arg_a) { kafka_capture off; } } }", &["not allowed here"]),
        ("server { kafka_cluster { brokers a; } }", &["not allowed here"]),
    ];
    for (directive, expected) in cases {
        assert_refused(format!("{CLUSTER}\n{directive}"), expected);
    }
    assert_refused("\nkafka_topic t;\n".into(), &["no \"kafka_cluster\""]);
    let two = "kafka_cluster a { brokers a; } kafka_cluster b { brokers b; }";
    assert_refused(format!("{two}\nkafka_topic t;\n"), &["cluster=", "\"a\" or \"b\""]);
}

#[test]
fn what_people_write_is_accepted() {
    let setup = Setup::new(
        "kafka_topic t format=later cluster=later;
         kafka_topic t;
         kafka_json later { include fields.conf; \\include 1; }
         kafka_cluster { include brokers.conf; }
         kafka_cluster listed { brokers [[::1]:9092, [::2]]; }
         kafka_cluster hosted {
             brokers kafka+ssl://a:9096; ssl on; ssl_verify off;
             sasl PLAIN; sasl_user a; sasl_password b;
         }
         kafka_cluster later {
             brokers 'PLAINTEXT://a.example:9092, [::1]:9093,' b plaintext://10.0.0.1;
             client_id costs-5$;
             ACKS All; Partitioner CRC32; compression ZSTD Level=3; idempotence ON;
             linger 0; retry_backoff 5s; buffer 1G; batch_size 1M; auto_create_topics OFF;
         }",
    );
    let setup = setup.file("brokers.conf", "brokers a;").file("fields.conf", "host $host;");
    assert!(!setup.test().unwrap().contains("[warn]"));
}

#[test]
fn a_mistake_in_an_included_file_names_that_file() {
    let setup = Setup::new("kafka_cluster { include more.conf; }")
        .file("more.conf", "brokers a;\n\nacks 9;");
    assert!(setup.test().unwrap_err().contains("/more.conf:3"));
}

#[test]
fn testing_the_configuration_opens_no_connection_and_asks_for_no_name() {
    let setup = Setup::new("kafka_cluster { brokers 127.0.0.1:9092 localhost; } kafka_topic t;");
    let trace = setup.under(&["strace", "-f", "-e", "trace=connect,sendto,openat"]).test().unwrap();
    assert!(trace.contains("http.conf"), "{trace}");
    assert!(!trace.contains("AF_INET") && !trace.contains("/etc/hosts"), "{trace}");
}
