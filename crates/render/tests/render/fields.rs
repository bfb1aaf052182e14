//! Lists, booleans, `scale=` and `omit_empty`.

use ngx_kafka_render::{Encoding, FieldType, JsonBuilder, Scale, Value as Held};
use ngx_kafka_testkit::{pick, seeded};
use serde_json::{Map, Value, json};

use crate::{Letters, Only, TYPES, encoded, field, render, template};

fn scaled(field_type: FieldType, factor: &str, value: &str) -> String {
    let encoding = Encoding::of(field_type).with_scale(Scale::parse(factor.as_bytes()).unwrap());
    let record = String::from_utf8(render(&encoded("$a", encoding), &[value.as_bytes()])).unwrap();
    record["{\"f\":".len()..record.len() - 1].into()
}

#[test]
fn an_upstream_list_gives_its_strings_or_its_last_number() {
    let list = "10.0.0.1:80, [::1]:81 : unix:/a, -";
    let strings = |max| field(FieldType::Strings, max, list);
    assert_eq!(strings(None), r#"["10.0.0.1:80","[::1]:81","unix:/a",null]"#);
    assert_eq!(strings(Some(21)), r#"["10.0.0.1:80","[::1]:81"]"#);
    assert_eq!(strings(Some(20)), r#"["10.0.0.1:80"]"#);
    assert_eq!(strings(Some(10)), "[]");
    assert_eq!(field(FieldType::Strings, None, ""), "[]");
    assert_eq!(field(FieldType::Strings, None, ", : : ,"), r#"["","",":",""]"#);

    for (list, last) in [("502, 200", "200"), ("502 : 0.010", "0.010"), ("502, -", "null")] {
        assert_eq!(field(FieldType::LastNumber, None, list), last);
    }
    assert_eq!(field(FieldType::LastNumber, Some(6), "502, 200"), "null");
}

#[test]
fn a_boolean_is_true_unless_its_value_says_no() {
    for value in ["", "0", "off", "No", "FALSE", "."] {
        assert_eq!(field(FieldType::Boolean, None, value), "false", "{value}");
    }
    for value in ["1", "on", "OK", "r", "00"] {
        assert_eq!(field(FieldType::Boolean, None, value), "true", "{value}");
    }
}

#[test]
fn a_scale_multiplies_exactly() {
    for (value, factor, product) in [
        ("0.004", "1000000000", "4000000"),
        ("0.000", "1e9", "0"),
        ("1.005", "1000", "1005"),
        ("1767225600.123", "1e9", "1767225600123000000"),
        ("-007.50", "3", "-22.50"),
        ("2000", "0.001", "2.000"),
        ("7", "0.001", "0.007"),
        ("1.5e-2", "60", "0.90"),
        ("18446744073709551616", "1024", "18889465931478580854784"),
        ("1e200", "10", "null"),
        ("1e-99999999999", "10", "null"),
        (&"9".repeat(40), "2", "null"),
        ("-", "2", "null"),
    ] {
        assert_eq!(scaled(FieldType::Number, factor, value), product, "{value} times {factor}");
    }
    assert_eq!(scaled(FieldType::Numbers, "1000", "0.004, - : 1.250"), "[4,null,1250]");
    assert_eq!(scaled(FieldType::LastNumber, "1000", "0.004, 1.250"), "1250");
    for factor in ["0", "-1", "", "1k", "1.", "2e18", "1e19", "1e-19", "1.23456789012345678901"] {
        assert!(Scale::parse(factor.as_bytes()).is_none(), "{factor}");
    }
}

#[test]
fn a_scaled_time_equals_the_product_of_integers() {
    let mut rng = seeded();
    for _ in 0..5_000 {
        let millis = rng.u64(..) >> rng.u32(..64);
        let factor = rng.u128(1..1000) * 10_u128.pow(rng.u32(3..15));
        let scale = Scale::parse(factor.to_string().as_bytes()).unwrap();
        let format = encoded("$a", Encoding::of(FieldType::Number).with_scale(scale));
        let mut record = [0; 100];
        let len = format.render(&Only(Held::Seconds(millis)), &mut record).unwrap();
        let product = u128::from(millis) * (factor / 1000);
        assert_eq!(str::from_utf8(&record[..len]).unwrap(), format!("{{\"f\":{product}}}"));
    }
}

/// Removes the fields whose paths are listed, and the objects that this empties.
fn prune(object: &mut Map<String, Value>, parent: &str, omitted: &[String]) {
    object.retain(|name, value| {
        let path = format!("{parent}{name}");
        match value {
            Value::Object(inner) if !name.starts_with('f') => {
                prune(inner, &format!("{path}."), omitted);
                !inner.is_empty()
            }
            _ => !omitted.contains(&path),
        }
    });
}

#[test]
fn omit_empty_gives_the_whole_record_without_what_is_empty() {
    let values: &[&[u8]] = &[b"", b"text", b"12", b"{}", b"?q", b"1, 2"];
    let texts = ["$a", "$b", "$c", "$d", "$e", "$f", "$z", "$a$z", "$a$c", "$a$d", "", "7", "x"];
    let mut rng = seeded();
    for _ in 0..10_000 {
        let mut whole = JsonBuilder::default();
        let mut sparse = JsonBuilder::default();
        let mut omitted = Vec::new();
        for index in 0..rng.usize(1..9) {
            let parents: String =
                (0..rng.usize(..4)).map(|_| pick(&mut rng, &["a.", "b."])).collect();
            let name = format!("{parents}f{index}");
            let text = pick(&mut rng, &texts);
            let encoding = Encoding::of(pick(&mut rng, &TYPES));
            let is_optional = rng.u8(..3) > 0;
            whole.add(name.as_bytes(), template(text), encoding).unwrap();
            let chosen = if is_optional { encoding.omitting_empty() } else { encoding };
            sparse.add(name.as_bytes(), template(text), chosen).unwrap();

            let alone: Value =
                serde_json::from_slice(&render(&encoded(text, encoding), values)).unwrap();
            let is_empty = ["$a", "$a$z", ""].contains(&text)
                || [json!(null), json!(""), json!([]), json!({})].contains(&alone["f"]);
            if is_optional && is_empty {
                omitted.push(name);
            }
        }
        let mut expected = serde_json::from_slice(&render(&whole.build(), values)).unwrap();
        prune(&mut expected, "", &omitted);
        let sparse = sparse.build();
        let record = render(&sparse, values);
        assert_eq!(str::from_utf8(&record).unwrap(), Value::Object(expected).to_string());
        assert_eq!(sparse.render(&Letters(values), &mut vec![0; record.len() - 1]), None);
    }
}
