# Real servers under load, which do not leak. They are Debian's.

- name: redis
  real: true
  needs: [bin/client]
  command: [redis-server, --bind, 127.0.0.1, --port, $PORT, --save, "", --maxmemory, 16mb, --maxmemory-policy, allkeys-lru]
  client: $BIN/client redis-cache 100 4000
  attach_after: 5s
  cores: 0.04

- name: memcached
  real: true
  needs: [bin/client]
  command: [memcached, --listen=127.0.0.1, --port=$PORT, --user=nobody, --memory-limit=32, --threads=2]
  client: $BIN/client memcached 100 4000
  attach_after: 5s
  cores: 0.04

- name: nginx
  real: true
  needs: [bin/client]
  setup: |
    seq 500 >index.html
    cat >nginx.conf <<END
    daemon off;
    worker_processes 2;
    pid nginx.pid;
    events {}
    http {
      access_log /dev/null;
      keepalive_requests 100000;
      server { listen 127.0.0.1:$PORT; root $DIR; }
    }
    END
  command: [/usr/sbin/nginx, -p, $DIR, -c, nginx.conf, -e, stderr]
  client: $BIN/client http 50 2000
  cores: 0.04

- name: lighttpd
  real: true
  needs: [bin/client]
  setup: |
    seq 500 >index.html
    cat >lighttpd.conf <<END
    server.bind = "127.0.0.1"
    server.port = $PORT
    server.document-root = "$DIR"
    server.max-keep-alive-requests = 60000
    END
  command: [/usr/sbin/lighttpd, -D, -f, lighttpd.conf]
  client: $BIN/client http 50 2000
  cores: 0.03

- name: haproxy
  real: true
  needs: [bin/client]
  setup: |
    cat >haproxy.cfg <<END
    global
      maxconn 100
    frontend site
      mode http
      timeout client 10s
      bind 127.0.0.1:$PORT
      stick-table type string size 200 expire 5s store http_req_cnt
      http-request track-sc0 query
      http-request return status 200 content-type text/plain string hello
    END
  command: [/usr/sbin/haproxy, -db, -f, haproxy.cfg]
  client: $BIN/client http 50 2000
  attach_after: 5s
  cores: 0.04

- name: postgresql
  real: true
  setup: |
    install -d -o postgres data
    setpriv --reuid=postgres /usr/lib/postgresql/15/bin/initdb --no-sync --auth=peer data
  command: [setpriv, --reuid=postgres, /usr/lib/postgresql/15/bin/postgres, -D, data, -k, $DIR/data, -h, "", -F]
  client: |
    export PGHOST=$DIR/data
    until pg_isready -q; do sleep 0.1; done
    setpriv --reuid=postgres pgbench --initialize --quiet postgres
    if [ $LOAD = quiet ]; then rate=5; else rate=100; fi
    exec setpriv --reuid=postgres pgbench --client=2 --rate=$rate --time=$TIME_LIMIT postgres
  attach_after: 6s
  cores: 0.08
