version: "2"

run:
  build-tags: [vm, soak]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        engine-knows-no-collector:
          files:
            - "**/internal/**"
            - "!**/internal/config/**"
            - "!**/internal/metadata/**"
            - "!**/internal/testutil/otlpcheck/**"
            - "!**/internal/otlp/**"
            - "!**/internal/cli/**"
          deny:
            - pkg: go.opentelemetry.io/collector
              desc: the profiler hands over internal/profile's model and nothing else
    gocritic:
      disabled-checks: [ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ebpfprof/ebpfprof]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
