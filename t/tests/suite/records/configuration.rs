//! What `nginx -t` says about a mistake in the directives for records.

use ngx_kafka_tests::Setup;

use crate::operating::configuration::assert_refused;

#[test]
fn a_mistake_is_named_with_its_place() {
    let many = (0..257).map(|number| number.to_string()).collect::<Vec<_>>().join(",");
    let cases: &[(&str, &[&str])] = &[
        ("kafka_redact $a $b;", &["$name value ip|hash|query|json"]),
        ("kafka_redact a $uri ip;", &["\"a\"", "a variable"]),
        ("kafka_redact $a $uri mask;", &["\"mask\"", "\"query\" or \"json\""]),
        ("kafka_redact $a $no_such ip;\n", &["unknown \"no_such\" variable"]),
        ("kafka_redact $remote_addr $uri ip;", &["duplicate \"remote_addr\""]),
        ("map $uri $a {} kafka_redact $a $uri ip;", &["duplicate \"a\""]),
        ("kafka_redact $a $uri ip; server { set $a 1; }", &["duplicate \"a\""]),
        ("kafka_redact $a $uri ip v4=33;", &["\"33\"", "0 to 32"]),
        ("kafka_redact $a $uri ip 24;", &["\"24\"", "v4=bits"]),
        ("kafka_redact $a $uri hash;", &["key_file=file"]),
        ("kafka_redact $a $uri hash key_file=absent;", &["absent", "No such file"]),
        ("kafka_redact $a $uri query;", &["keep=a,b"]),
        ("kafka_redact $a $uri query keep=a drop=b;", &["\"drop=b\"", "once"]),
        ("kafka_redact $a $uri query drop=a, b;", &["\"b\"", "without spaces"]),
        ("kafka_redact $a $uri query drop=;", &["1 to 256 names"]),
        (&format!("kafka_redact $a $uri query drop={many};"), &["1 to 256 names"]),
        (&format!("kafka_redact $a $uri query drop={};", "n".repeat(65)), &["64 bytes"]),
        ("kafka_redact $a $uri query drop=x-amz-*;", &["whole names"]),
        ("kafka_redact $a $uri query drop=a%5B%5D;", &["when decoded"]),
        ("kafka_redact $a $uri json keep=a;", &["drop=a,b"]),
        ("kafka_headers $a;", &["request|response"]),
        ("kafka_headers $a upstream;", &["\"request\" or \"response\""]),
        ("kafka_headers $a request cookie;", &["\"cookie\"", "keep=a,b"]),
        ("kafka_topic t optional_header=name;", &["\"optional_header\"", "name:value"]),
        ("kafka_json j extends=nope {\n}", &["\"nope\"", "\"ecs\""]),
        ("kafka_json j extends=j {\n}", &["unknown format \"j\""]),
        ("kafka_json j extends=combined {\n}", &["\"combined\"", "another kind"]),
        ("kafka_otlp o extends=ecs {\n}", &["\"ecs\"", "another kind"]),
        ("kafka_json a extends=b {} kafka_json b extends=a {}\n", &["circle"]),
        ("kafka_json j extends=ecs without=source.addr {\n}", &["\"source.addr\"", "no field"]),
        ("kafka_json j without=a {\n}", &["needs \"extends=\""]),
        ("kafka_json j extends=json { host 1; host 2;\n}", &["\"host\"", "duplicate"]),
        ("kafka_json j extends=ecs { url 1;\n}", &["both a value and an object"]),
        ("kafka_json j { a 1 scale=10;\n}", &["\"scale=\" needs", "\"number\""]),
        ("kafka_json j { a 1 number scale=0;\n}", &["\"0\"", "1e-18 to 1e18"]),
        ("kafka_json j { a 1 number omit;\n}", &["\"omit\"", "omit_empty"]),
        ("kafka_otlp o {\n}", &["\"kafka_otlp\"", "at least one field"]),
        ("kafka_otlp o { a 1;\n}", &["\"resource\", \"attribute\" or \"body\""]),
        ("kafka_otlp o { attribute a;\n}", &["\"a\" has no value"]),
        ("kafka_otlp o { attribute '' 1;\n}", &["1 to 255 bytes"]),
        ("kafka_otlp o { body 1; body 2;\n}", &["\"body\"", "duplicate"]),
    ];
    for (directive, expected) in cases {
        assert_refused(format!("kafka_cluster {{ brokers a; }}\n{directive}"), expected);
    }
}

#[test]
fn a_misplaced_key_is_not_shown_and_a_path_is_warned_of() {
    let message = Setup::new("kafka_redact $a $uri hash key=s3cret;").test().unwrap_err();
    assert!(message.contains("key_file=file") && !message.contains("s3cret"), "{message}");
    let binary = Setup::new("kafka_redact $a $uri hash key_file=k;").file("k", b"\x80\x01\x02");
    assert!(binary.test().unwrap_err().contains("openssl rand -hex 32"));
    let message = Setup::new("kafka_redact $a $uri json 'drop=a, user.pw,';").test().unwrap();
    assert!(message.contains("\"user.pw\" is taken for one member's name"), "{message}");
}

#[test]
fn a_space_at_either_end_of_a_key_gets_a_warning() {
    for (end, warns) in [(" \n", true), ("\r\n", false)] {
        let setup = Setup::new("kafka_redact $a $uri hash key_file=k;");
        let output = setup.file("k", "s3cret".repeat(5) + end).test().unwrap();
        assert_eq!(output.contains("/k\" starts or ends with white space"), warns);
        assert!(!output.contains("s3cret"));
    }
}
