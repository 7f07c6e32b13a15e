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
        # A folder of internal/ imports only those before it in docs/architecture.md. Tests may import any.
        profile:
          files: ["**/internal/profile/**", "!$test"]
          list-mode: lax
          deny: &ours [{pkg: github.com/ebpfprof/ebpfprof, desc: imports point one way; see docs/architecture.md}]
          allow: [&profile github.com/ebpfprof/ebpfprof/internal/profile]
        metadata:
          files: ["**/internal/metadata/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, &metadata github.com/ebpfprof/ebpfprof/internal/metadata]
        otlp:
          files: ["**/internal/otlp/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, &otlp github.com/ebpfprof/ebpfprof/internal/otlp]
        config:
          files: ["**/internal/config/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, &config github.com/ebpfprof/ebpfprof/internal/config]
        kernel:
          files: ["**/internal/kernel/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, &kernel github.com/ebpfprof/ebpfprof/internal/kernel]
        binary:
          files: ["**/internal/binary/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, &binary github.com/ebpfprof/ebpfprof/internal/binary]
        process:
          files: ["**/internal/process/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, *binary, &process github.com/ebpfprof/ebpfprof/internal/process]
        stack:
          files: ["**/internal/stack/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, *binary, *process, &stack github.com/ebpfprof/ebpfprof/internal/stack]
        attach:
          files: ["**/internal/attach/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, *binary, *process, *stack, &attach github.com/ebpfprof/ebpfprof/internal/attach]
        probe:
          files: ["**/internal/probe/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, *binary, *process, *stack, *attach, &probe github.com/ebpfprof/ebpfprof/internal/probe]
        memory:
          files: ["**/internal/memory/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, *binary, *process, *stack, *attach, *probe, &memory github.com/ebpfprof/ebpfprof/internal/memory]
        engine:
          files: ["**/internal/engine/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, *binary, *process, *stack, *attach, *probe, *memory, &engine github.com/ebpfprof/ebpfprof/internal/engine]
        cli:
          files: ["**/internal/cli/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*profile, *metadata, *otlp, *config, *kernel, *binary, *process, *stack, *attach, *probe, *memory, *engine, &cli github.com/ebpfprof/ebpfprof/internal/cli, github.com/ebpfprof/ebpfprof/receiver]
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
