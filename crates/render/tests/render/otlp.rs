//! What needs no decoder. The suite has OpenTelemetry's own classes decode the records.

use ngx_kafka_render::{Encoding, OtlpBuilder, OtlpPart, RecordContext, Severity, TraceParent};
use ngx_kafka_testkit::{awkward_bytes, pick, seeded};

use crate::{Letters, TYPES, render, template};

#[test]
fn a_record_allocates_nothing_and_is_whole_or_absent_in_any_room() {
    let mut rng = seeded();
    for _ in 0..500 {
        let context =
            RecordContext { time: 9, severity: Severity::OfStatus(9), traceparent: Some(1) };
        let mut builder = OtlpBuilder::new(context);
        for part in [OtlpPart::Resource, OtlpPart::Attribute, OtlpPart::Body] {
            let text = pick(&mut rng, &["$a", "$c", "$a$c", "7"]);
            builder
                .add(part, b"key", template(text), Encoding::of(pick(&mut rng, &TYPES)))
                .unwrap();
        }
        let format = builder.build();
        let bytes = awkward_bytes(&mut rng, 60);
        let values: &[&[u8]] = &[&bytes, VALID.as_bytes(), br#"{"a":[1,"\n"]}"#];
        let record = render(&format, values);
        for room in 0..record.len() + 100 {
            let mut buffer = vec![0; room];
            if let Some(len) = format.render(&Letters(values), &mut buffer) {
                assert_eq!(buffer[..len], record);
            }
        }
    }
}

const VALID: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

#[test]
fn only_a_valid_traceparent_is_taken() {
    let is_taken = |header: &str| TraceParent::parse(header.as_bytes()).is_some();
    let later = VALID.replacen("00", "cc", 1);
    assert!(is_taken(VALID) && is_taken(&format!("\t{VALID} ")));
    assert!(is_taken(&later) && is_taken(&format!("{later}-more-parts")));
    for header in [
        VALID.to_uppercase(),
        VALID.replacen("00", "ff", 1),
        VALID.replace("4bf92f3577b34da6a3ce929d0e0e4736", &"0".repeat(32)),
        VALID.replace("00f067aa0ba902b7", &"0".repeat(16)),
        VALID.replace('b', "g"),
        format!("{VALID}-more"),
        format!("{later}.more"),
        format!("{VALID}, {VALID}"),
    ] {
        assert!(!is_taken(&header), "{header}");
    }
    assert!((0..VALID.len()).all(|len| !is_taken(&VALID[..len])));
}
