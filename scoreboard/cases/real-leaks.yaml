# Leaks that were reported in real software, in versions that have them.

- name: jq-1.5
  real: true
  source: https://github.com/jqlang/jq/pull/1303
  needs: [conda/jq-1.5, bin/client]
  command: [$CACHE/conda/jq-1.5/bin/jq, input_line_number]
  input: $BIN/client log-lines 500 2500
  causes: [jv_parser_next]
  cores: 0.02

- name: jq-1.7
  real: true
  source: https://github.com/jqlang/jq/pull/2977
  needs: [conda/jq-1.7, bin/client]
  command: [$CACHE/conda/jq-1.7/bin/jq, 'ltrimstr("user-")']
  input: $BIN/client ids 4000 16000
  causes: [f_ltrimstr]
  cores: 0.02

- name: lxml-5.4
  real: true
  source: https://github.com/truenas/middleware/pull/6897
  needs: [conda/python-3.11.8]
  command: [$CACHE/conda/python-3.11.8/bin/python, $PROGRAMS/libraries.py, lxml]
  attach_after: 3s
  causes: ['xmlDict\w+']
  whole: true
  cores: 0.02

- name: ujson-5.10
  real: true
  source: https://github.com/ultrajson/ultrajson/issues/631
  needs: [conda/python-3.11.8]
  command: [$CACHE/conda/python-3.11.8/bin/python, $PROGRAMS/libraries.py, ujson]
  attach_after: 3s
  causes: [objToJSON|JSON_EncodeObject|ujson]
  cores: 0.02

- name: python-3.11-ssl
  real: true
  source: https://github.com/python/cpython/issues/116810
  needs: [conda/python-3.11.8]
  setup: >-
    $CACHE/conda/python-3.11.8/bin/openssl req -x509 -newkey rsa:2048 -nodes
    -subj /CN=localhost -keyout key.pem -out certificate.pem
  command: [$CACHE/conda/python-3.11.8/bin/python, $PROGRAMS/libraries.py, ssl]
  attach_after: 3s
  causes: [PySSL_get_session|d2i_SSL_SESSION]
  cores: 0.05

- name: perl-5.32
  real: true
  source: https://github.com/Perl/perl5/issues/18604
  needs: [conda/perl-5.32.1]
  command: [$CACHE/conda/perl-5.32.1/bin/perl, $PROGRAMS/patterns.pl]
  causes: [Perl_re_op_compile]
  cores: 0.03

- name: redis-7.2-scripts
  real: true
  source: https://github.com/redis/redis/pull/13108
  needs: [conda/redis-server-7.2.4, bin/client]
  command: [$CACHE/conda/redis-server-7.2.4/bin/redis-server, --bind, 127.0.0.1, --port, $PORT, --save, ""]
  client: $BIN/client redis-scripts 200 10000
  attach_after: 3s
  # Each script is kept twice: compiled, and as the text that was read from the client.
  causes: [luaCreateFunction|processMultibulkBuffer]
  cores: 0.02

# A third or more of a Go process's growth is garbage and the runtime's own, so these three count their
# live bytes. The runtime knows those only as of its last collection, which GOGC keeps recent.

- name: promhttp-1.11
  real: true
  source: https://github.com/golang/vulndb/issues/322
  command: [$BIN/golibraries, promhttp]
  env: {GOGC: "10"}
  own_count: true
  causes: [getOrCreateMetricWithLabels]
  related: [sanitizeMethod]
  whole: true
  cores: 0.03

- name: otelhttp-0.42
  real: true
  source: https://github.com/open-telemetry/opentelemetry-go-contrib/pull/4277
  command: [$BIN/golibraries, otelhttp]
  env: {GOGC: "10"}
  own_count: true
  causes: [otelhttp]
  whole: true
  cores: 0.05

- name: golang-lru-2.0
  real: true
  source: https://github.com/hashicorp/golang-lru/issues/159
  command: [$BIN/golibraries, lru]
  env: {GOGC: "10"}
  own_count: true
  causes: [NewLRU]
  related: [runtime.malg]
  whole: true
  cores: 0.02

- name: go-sqlite3-1.11
  real: true
  source: https://github.com/mattn/go-sqlite3/issues/733
  command: [$BIN/golibraries, sqlite]
  attach_after: 6s
  causes: [sqlite3_expanded_sql]
  cores: 0.03
