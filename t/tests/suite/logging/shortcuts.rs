//! The variables that the module reads from the request have the bytes that `access_log` gives them.
//!
//! Beside an `access_log`, nginx would have evaluated them first. So each has an nginx of its own.

use ngx_kafka_testkit::seeded;
use ngx_kafka_tests::http::send_raw;
use ngx_kafka_tests::{Setup, require_kafka};

use super::formats::generated_request;
use crate::fixtures::scene::Scene;

const LINE: &str = "'$remote_addr|$remote_user|$host|$request|$request_method|$request_uri|\
                    $server_protocol|$http_referer|$http_user_agent'";

/// Returns the lines, which are the same from both.
fn compare(server: &str, setup: fn(String) -> Setup, requests: &[Vec<u8>]) -> String {
    let server = format!("server {{ listen 127.0.0.1:@PORT@; server_name its.name; {server} }}");
    let mut file = setup(format!("log_format f {LINE}; access_log access.log f; {server}")).start();
    let http = format!("kafka_format f {LINE}; kafka_topic @TOPIC@ format=f; {server}");
    let mut scene = Scene::start_with(1, "", &http, setup);
    for request in requests {
        send_raw(file.port, request);
        send_raw(scene.nginx.port, request);
    }
    file.stop();
    let lines = file.folder().text("access.log");
    let records = scene.finish();
    for (line, record) in lines.lines().zip(&records) {
        assert_eq!(String::from_utf8_lossy(&record.value), line);
    }
    assert_eq!(records.len(), lines.lines().count());
    lines
}

#[test]
fn for_odd_and_damaged_requests() {
    require_kafka!();
    let odd = [
        "GET / HTTP/1.0\r\n\r\n",
        "GET http://Other.Name:81/a?b HTTP/1.1\r\nHost: ignored\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: UPPER.name.:80\r\nReferer:\r\nUser-Agent:\r\n\r\n",
        "GET / HTTP/1.0\r\nReferer: a\r\nReferer: b\r\nUser-Agent: c\r\nUser-Agent: d\r\n\r\n",
        "GET / HTTP/1.0\r\nAuthorization: Bearer a\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a..b\r\n\r\n",
        "GET / HTTP/3.9\r\n\r\n",
        "POST /gone HTTP/1.0\r\n\r\n",
    ];
    let mut rng = seeded();
    let generated = (0..500).map(|_| generated_request(&mut rng));
    let requests: Vec<_> = odd.map(Vec::from).into_iter().chain(generated).collect();
    let server = "error_page 410 /; location / { return 204; } location /gone { return 410; }";
    let lines = compare(server, Setup::new, &requests);
    assert!(lines.starts_with("127.0.0.1|-|its.name|GET / HTTP/1.0|GET|/|HTTP/1.0|-|-\n"));
    assert!(lines.lines().count() > 450);
}

#[test]
fn for_requests_that_lua_changes_before_and_after_a_variable_is_read() {
    require_kafka!();
    let server = format!(
        "log_subrequest on;
         location /sub {{ return 204; }}
         location / {{
             location /guarded {{ auth_request /sub; content_by_lua_block {{ ngx.req.set_header('Referer', 'late') }} }}
             if ($arg_early) {{ set $early {LINE}; }}
             content_by_lua_block {{
                 -- With these versions, an added header has a wild pointer on which nginx itself crashes.
                 local can_add = ngx.config.nginx_version < 1023000 or ngx.config.ngx_lua_version > 10023
                 for _, name in ipairs({{ 'Host', 'Referer', 'User-Agent', 'Authorization' }}) do
                     if can_add or ngx.req.get_headers()[name] then
                         ngx.req.set_header(name, ngx.var.arg_to)
                     end
                 end
                 ngx.req.set_method(ngx.HTTP_PUT)
                 -- This adds the request's headers to the subrequest.
                 if ngx.var.arg_sub and can_add then ngx.location.capture('/sub?a') end
             }}
         }}"
    );
    let headers = "Host: a\r\nReferer: b\r\nUser-Agent: c\r\nAuthorization: Basic dTpw\r\n";
    let mut requests = vec![format!("GET /guarded HTTP/1.0\r\n{headers}\r\n").into()];
    for query in ["", "to=new", "sub=1", "to=new&sub=1"] {
        for (early, headers) in [(0, ""), (0, headers), (1, ""), (1, headers)] {
            requests.push(format!("GET /?early={early}&{query} HTTP/1.0\r\n{headers}\r\n").into());
        }
    }
    let setup = |http| Setup::new(http).with_module("ndk_http").with_module("ngx_http_lua");
    let lines = compare(&server, setup, &requests);
    assert!(lines.contains("|new|new\n") && lines.contains("|b|c\n"), "{lines}");
}
