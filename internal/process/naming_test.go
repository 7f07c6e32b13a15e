package process

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAServiceIsNamedByWhatItsInterpreterRuns(t *testing.T) {
	for line, wanted := range map[string]string{
		"java -Xmx1g -jar /opt/shop/shop-api-1.2.3-SNAPSHOT.jar --port 80":  "shop-api",
		"java -cp a.jar:b.jar -Dtoken=secret kafka.Kafka server.properties": "Kafka",
		"java @options com.example.shop.Main":                               "com.example.shop.Main",
		"java -p mods -m com.example.shop/com.example.Main":                 "com.example.shop",
		"java Svc.java 80": "Svc",
		"java -jar":        "",
		"node --max-old-space-size=512 -r dotenv worker.js": "worker",
		"node /srv/billing/dist/index.js":                   "billing",
		"nodejs server.js":                                  "server",
		"node -e secret":                                    "",
		"python3.11 -u -W ignore /srv/reports.py --key k":   "reports",
		"python3 -m http.server":                            "http.server",
		"python3 /usr/bin/gunicorn shop.wsgi:app -b unix:s": "shop",
		"python3 -m uvicorn --port 80 orders.main:create()": "orders",
		"python3 /usr/bin/celery --broker user:password":    "celery",
		"python3 -uc secret":                                "",
		"python3":                                           "",
	} {
		arguments := strings.Fields(line)
		assert.Equal(t, wanted, nameFromCommand(arguments[0], "x", []byte(strings.Join(arguments, "\x00")+"\x00")), line)
	}
}

func TestAProgramIsNamedByTheLinkThatItWasStartedBy(t *testing.T) {
	assert.Equal(t, "redis-server", nameFromCommand("redis-check-rdb", "redis-server", []byte("/usr/bin/redis-server 127.0.0.1:6379\x00\x00")))
	assert.Equal(t, "nginx", nameFromCommand("nginx", "nginx", []byte("nginx: worker process\x00")))
	assert.Equal(t, "prometheus-node-exporter", nameFromCommand("busybox", "prometheus-node", []byte("/bin/prometheus-node-exporter\x00")))
	assert.Empty(t, nameFromCommand("shop", "main loop", []byte("./shop\x00")))
	assert.Empty(t, nameFromCommand("shop", "shop", nil))
}

func TestAServiceIsNamedByItsOwnUnit(t *testing.T) {
	for groups, wanted := range map[string]string{
		"/system.slice/redis-server.service":                                      "redis-server",
		"/system.slice/system-postgresql.slice/postgresql@15-main.service":        "postgresql",
		"/user.slice/user-1000.slice/user@1000.service/app.slice/sync.service":    "sync",
		"/user.slice/user-1000.slice/user@1000.service/app.slice/terminal.scope":  "",
		"/user.slice/user-1000.slice/session-3.scope":                             "",
		"/system.slice/cron.service":                                              "",
		"/system.slice/shop.service/libpod-" + strings.Repeat("a", 64) + ".scope": "",
	} {
		assert.Equal(t, wanted, unitOf("0::"+groups+"\n"), groups)
	}
}

func TestResourceAttributesAreReadAsTheSDKsReadThem(t *testing.T) {
	environment := "A=b\x00OTEL_RESOURCE_ATTRIBUTES=team=a, service.name = web%20shop ,service.instance.id=7,broken,x=%zz\x00"
	assert.Equal(t, declared{"web shop", "7"}, declaredIn([]byte(environment)))
	assert.Zero(t, declaredIn([]byte("OTEL_RESOURCE_ATTRIBUTES=service.name=cut")))
}
