package process

import (
	"bytes"
	"cmp"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// This file finds a better name for a service than its executable's, for service_names: auto.

// declared is what a process's OTEL_RESOURCE_ATTRIBUTES say of it.
type declared struct{ service, instance string }

func declaredIn(environment []byte) (d declared) {
	list, _ := variable(environment, "OTEL_RESOURCE_ATTRIBUTES=")
	for pair := range strings.SplitSeq(string(list), ",") {
		key, value, _ := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if err != nil || len(value) > maxServiceName {
			continue
		}
		switch strings.TrimSpace(key) {
		case "service.name":
			d.service = strings.Clone(value)
		case "service.instance.id":
			d.instance = strings.Clone(value)
		}
	}
	return d
}

// These units start the programs of others.
var hostingUnit = regexp.MustCompile(`^(sshd?|crond?|anacron|atd|containerd|docker|crio|podman|k3s.*|rke2.*|supervisord?|.*getty|user|run-.*|rc-local|cloud-.*)$`)

// unitOf returns the systemd service that a process belongs to, without the instance of a template, or "".
func unitOf(cgroupFile string) string {
	if container, _ := containerOf(cgroupFile); container != "" {
		return ""
	}
	for groups := range cgroupPaths(cgroupFile) {
		for _, group := range slices.Backward(strings.Split(groups, "/")) {
			unit, isService := strings.CutSuffix(group, ".service")
			if unit, _, _ = strings.Cut(unit, "@"); isService && !hostingUnit.MatchString(unit) {
				return unit
			} else if isService {
				break
			}
		}
	}
	return ""
}

var (
	interpreter = regexp.MustCompile(`^(java|node|python)(js|[\d.]*)$`)
	// takesValue has the options of each interpreter whose value is the next argument.
	takesValue = map[string][]string{
		"java":   {"-cp", "-classpath", "--class-path", "-p", "--module-path", "--upgrade-module-path", "--add-modules", "--add-opens", "--add-exports", "--add-reads", "--patch-module", "--limit-modules", "--enable-native-access", "--source"},
		"node":   {"-r", "--require", "--import", "--loader", "--experimental-loader", "-C", "--conditions", "--env-file", "--title", "--input-type"},
		"python": {"-W", "-X", "--check-hash-based-pycs"},
	}
	versionSuffix = regexp.MustCompile(`-\d.*$`)
	application   = regexp.MustCompile(`^([A-Za-z_][\w.]*):[A-Za-z_]\w*(\(.*\))?$`)
	plainName     = regexp.MustCompile(`^[\pL\d_][\pL\d_.+-]{0,63}$`)
	vagueName     = regexp.MustCompile(`^(index|main|__main__|app|server|cli|run|start|www|wsgi|asgi|manage|bin|dist|build|lib|src|out|target|usr|opt|srv|home|\.\.?)$`)
)

// nameFromCommand returns the jar, class, script or module that an interpreter runs. For another program it is the name
// of the link that it was started by. It returns "" rather than any other part of the command line, which may be a secret.
func nameFromCommand(executable, comm string, commandLine []byte) string {
	arguments := strings.Split(string(bytes.TrimRight(commandLine, "\x00")), "\x00")
	name := ""
	if m := interpreter.FindStringSubmatch(executable); m != nil {
		name = whatRuns(m[1], arguments[1:])
	} else if first, _, _ := strings.Cut(arguments[0], " "); comm != "" && strings.HasPrefix(path.Base(first), comm) {
		// The kernel keeps only the start of a long name, and a program may add to its first argument.
		const longestComm = 15
		if name = comm; len(comm) == longestComm {
			name = strings.TrimSuffix(path.Base(first), ":")
		}
	}
	if !plainName.MatchString(name) {
		return ""
	}
	return name
}

func whatRuns(language string, arguments []string) string {
	for i := 0; i < len(arguments); i++ {
		next := strings.Join(arguments[i+1:min(i+2, len(arguments))], "")
		switch a := arguments[i]; {
		case slices.Contains(takesValue[language], a):
			i++
		case language == "java" && a == "-jar":
			return versionSuffix.ReplaceAllString(fileName(next), "")
		case language == "java" && (a == "-m" || a == "--module"):
			module, _, _ := strings.Cut(next, "/")
			return module
		case language == "python" && a == "-m":
			return cmp.Or(servedBy(next, arguments[i+1:]), next)
		case language != "java" && slices.Contains([]string{"-", "-c", "-e", "--eval", "-p", "--print", "-pe"}, a), language == "python" && !strings.HasPrefix(a, "--") && strings.HasPrefix(a, "-") && strings.HasSuffix(a, "c"):
			return ""
		case strings.HasPrefix(a, "-") || strings.HasPrefix(a, "@"):
		case language == "java" && !strings.HasSuffix(a, ".java"):
			return className(a)
		default:
			return cmp.Or(servedBy(path.Base(a), arguments[i+1:]), fileName(a))
		}
	}
	return ""
}

// className keeps the package of a class whose own name says nothing.
func className(class string) string {
	if own := class[strings.LastIndexByte(class, '.')+1:]; own != "Main" && own != "App" && own != "Application" && own != "Bootstrap" {
		return own
	}
	return class
}

// servedBy returns the package of the application that one of Python's web servers is given.
func servedBy(server string, arguments []string) string {
	if !slices.Contains([]string{"gunicorn", "uvicorn", "hypercorn", "daphne", "granian", "waitress-serve"}, server) {
		return ""
	}
	for i, a := range slices.Backward(arguments) {
		// The value of an option may have a colon too.
		isValue := i > 0 && slices.Contains([]string{"-b", "--bind", "-e", "--env", "--header", "-c", "--config"}, arguments[i-1])
		if m := application.FindStringSubmatch(a); m != nil && !isValue {
			name, _, _ := strings.Cut(m[1], ".")
			return name
		}
	}
	return ""
}

// fileName returns one without its extension. For a name such as index.js it is that of the nearest folder that says more.
func fileName(file string) string {
	own := strings.TrimSuffix(path.Base(file), path.Ext(file))
	for _, name := range slices.Backward(append(strings.Split(path.Dir(file), "/"), own)) {
		if name != "" && !vagueName.MatchString(name) {
			return name
		}
	}
	return own
}
