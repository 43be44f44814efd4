use super::*;

/// `variables` are `NAME=value`, and a leading `_` stands for `OTEL_EXPORTER_OTLP_`.
fn load(file: &str, variables: &[&str]) -> Result<Otlp, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, format!("[otlp]\nsignals = ['traces', 'metrics']\n{file}")).unwrap();
    let variables = variables.iter().map(|variable| {
        let (name, value) = variable.split_once('=').unwrap();
        let prefix = if name.starts_with('_') { "OTEL_EXPORTER_OTLP" } else { "" };
        (format!("{prefix}{name}").into(), value.into())
    });
    crate::config::load(Some(path.path()), variables).map(|all| all.otlp).map_err(|error| error.0)
}

fn urls(variables: &[&str]) -> Vec<String> {
    load("", variables).unwrap().routes.iter().map(|route| route.url.to_string()).collect()
}

#[test]
fn a_path_is_appended_only_to_the_endpoint_for_all_signals() {
    assert_eq!(
        urls(&["_ENDPOINT=http://c:4318"]),
        ["http://c:4318/v1/traces", "http://c:4318/v1/metrics"]
    );
    assert_eq!(urls(&["_TRACES_ENDPOINT=http://[::1]:4318"]), ["http://[::1]:4318/"]);
    assert_eq!(
        urls(&["_ENDPOINT=http://c/mine/?k=1", "_METRICS_ENDPOINT=https://d/v1/metrics/"]),
        ["http://c/mine/v1/traces?k=1", "https://d/v1/metrics/"]
    );
}

#[test]
fn insecure_bears_only_on_grpc_without_a_scheme() {
    let is_secure = |variables: &[&str]| {
        let routes = load("protocol = 'grpc'", variables).unwrap().routes;
        routes.iter().map(Route::is_secure).collect::<Vec<_>>()
    };
    assert_eq!(is_secure(&["_ENDPOINT=c:4317", "_METRICS_INSECURE=TRUE"]), [true, false]);
    assert_eq!(is_secure(&["_ENDPOINT=https://c", "_INSECURE=true"]), [true, true]);
    assert!(load("endpoint = 'c:4318'", &[]).unwrap_err().contains("http://c:4318"));
}

#[test]
fn a_signals_variable_beats_the_general_one_which_beats_the_file() {
    let variables = [
        "_HEADERS= a = x%2Cy , b=c=d",
        "_METRICS_HEADERS=m=1",
        "_TIMEOUT=2500",
        "_TRACES_TIMEOUT=",
        "_METRICS_TIMEOUT=0",
        "_METRICS_PROTOCOL=GRPC",
        "_TRACES_COMPRESSION=none",
    ];
    let file = "endpoint = 'http://me:p%40ss@c'\nheaders = ['f=1']\ntimeout = '1s'";
    let [traces, metrics] = &load(file, &variables).unwrap().routes[..] else { panic!() };
    assert_eq!([&traces.headers["a"], &traces.headers["b"]], ["x,y", "c=d"]);
    assert_eq!(traces.headers["authorization"], "Basic bWU6cEBzcw==");
    assert!(!traces.headers.contains_key("f") && !metrics.headers.contains_key("a"));
    assert_eq!((traces.timeout, metrics.timeout), (Some(Duration::from_millis(2500)), None));
    assert_eq!((traces.protocol, metrics.protocol), (Protocol::HttpProtobuf, Protocol::Grpc));
    assert_eq!((traces.compression, metrics.compression), (Compression::None, Compression::Gzip));
}

#[test]
fn export_is_off_without_an_endpoint_or_when_disabled() {
    assert!(urls(&["_ENDPOINT="]).is_empty());
    assert!(urls(&["_ENDPOINT=http://c", "OTEL_SDK_DISABLED=True"]).is_empty());
    assert_eq!(urls(&["_ENDPOINT=http://c", "OTEL_SDK_DISABLED=1"]).len(), 2);
    assert_eq!(urls(&["_ENDPOINT=http://c", "OTEL_TRACES_EXPORTER=none"]), ["http://c/v1/metrics"]);
}

#[test]
fn what_is_not_understood_is_ignored_with_a_warning() {
    let variables = ["_PROTOCOL=http/json", "_TIMEOUT=-1", "OTEL_RESOURCE_ATTRIBUTES=a=1,b"];
    let otlp = load("", &variables).unwrap();
    assert_eq!(otlp.warnings.len(), 3, "{:?}", otlp.warnings);
    assert_eq!(toml::to_string(&otlp), toml::to_string(&load("", &[]).unwrap()));
}

#[test]
fn the_service_name_variable_beats_the_attribute_and_is_a_template() {
    let name = |variables: &[&str]| load("", variables).unwrap().service_name.fill(|_| "{host}");
    let attribute = "OTEL_RESOURCE_ATTRIBUTES=service.name=a%20b";
    assert_eq!(name(&[attribute]), "a b");
    assert_eq!(name(&[attribute, "OTEL_SERVICE_NAME=k/{cgroup}!"]), "k/{host}!");
    assert!(load("service_name = '{pod'", &[]).unwrap_err().contains("{workload}"));
}

#[test]
fn secrets_are_neither_written_nor_quoted_in_errors() {
    let file = "endpoint = 'https://me:s3cret@c/x?key=s3cret'\nheaders = ['token=s3cret']";
    let otlp = load(file, &[]).unwrap();
    let shown = toml::to_string(&otlp).unwrap() + &otlp.routes[0].place();
    assert!(shown.contains("token=") && !shown.contains("s3cret"), "{shown}");
    let mistakes = [
        load("headers = ['Authorization: Bearer s3cret']", &[]),
        load("headers = ['a=s3cret", &[]),
        load("headers = ['s3cret==']", &[]),
        load("headers = { a = 's3cret' }", &[]),
        load("endpoint = 'ftp://me:s3cret@c'", &[]),
        load("endpoint = 'http://me:1/s3cret@c'", &[]),
        load("endpoint = 'http://me:s3cret'", &[]),
        load("endpoint = 'me:s3cret@c'", &[]),
        load("", &["_HEADERS=a=s3cret%0A1"]),
    ];
    for message in mistakes.map(Result::unwrap_err) {
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_padded_token_in_the_query_is_a_secret() {
    let endpoint = super::values::Endpoint::try_from("http://c/?key=s3cret==".to_owned()).unwrap();
    assert!(endpoint.secrets().any(|secret| secret == "s3cret=="));
}

#[test]
fn a_variable_that_is_not_honoured_is_named_once_and_without_its_value() {
    let warnings = |variables: &[&str]| load("", variables).unwrap().warnings;
    let unknown = [
        "OTEL_TRACES_SAMPLER=s3cret",
        "_LOGS_HEADERS=s3cret",
        "OTEL_PROPAGATORS=",
        "_METRICS_TIMEOUT=5",
    ];
    let expected = "ignoring OTEL_EXPORTER_OTLP_LOGS_HEADERS, OTEL_TRACES_SAMPLER, which stallscope doesn't read";
    assert_eq!(warnings(&unknown), [expected]);
    assert_eq!(warnings(&["OTEL_TRACES_EXPORTER=zipkin", "OTEL_METRICS_EXPORTER=otlp"]).len(), 1);
    let socks = warnings(&["_ENDPOINT=https://c", "HTTPS_PROXY=socks5://me:s3cret@p:1"]);
    assert!(socks.len() == 1 && !socks[0].contains("s3cret"), "{socks:?}");
}

#[test]
fn a_proxy_is_chosen_by_scheme_and_protocol_and_never_for_loopback() {
    let both = [
        "HTTP_PROXY=me:s3cret@plain:1",
        "https_proxy=http://secure:2",
        "no_proxy=.svc, 10.0.0.0/8",
    ];
    for (endpoint, protocol, way) in [
        ("http://c", "http/protobuf", Some("plain:1")),
        ("https://c", "http/protobuf", Some("secure:2")),
        ("http://c", "grpc", Some("secure:2")),
        ("https://c.ops.svc", "grpc", None),
        ("http://10.1.2.3:4318", "http/protobuf", None),
        ("http://localhost:4318", "http/protobuf", None),
        ("https://[::1]", "grpc", None),
    ] {
        let otlp =
            load(&format!("endpoint = '{endpoint}'\nprotocol = '{protocol}'"), &both).unwrap();
        let place = otlp.routes[0].place();
        assert_eq!(place.split(" through the proxy ").nth(1), way, "{place}");
        assert!(otlp.warnings.is_empty(), "{:?}", otlp.warnings);
    }
}
