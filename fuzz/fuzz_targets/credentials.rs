#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = ngx_kafka_fuzz::credentials::answers(input);
});
