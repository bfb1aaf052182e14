#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ngx_kafka_fuzz::body::json(input));
