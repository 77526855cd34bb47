version: "2"

run:
  build-tags: [e2e, bench]
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gochecknoinits
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      # Text for a person goes to a buffer, or to a stream whose loss must not end a run.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    misspell:
      # An etcd operator condition is spelled so.
      ignore-rules: [boostrap]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A file that was written is closed with its error checked, and not by defer.
      - linters: [errcheck]
        source: 'defer ([\w.]+\.Close\(\)|os\.RemoveAll\()'

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
