# goheap-BUILD is built with the project's own Go, and goheap-1.N-BUILD with that release.
go.plain = $1 build
go.stripped = $1 build -ldflags='-s -w'
go.debug = $1 build -gcflags='all=-N -l'
go.pie = $1 build -buildmode=pie -ldflags='-s -w'
go.cgo = CGO_ENABLED=1 CC='$(CC)' $1 build -ldflags=-linkmode=external
go.hardened = CGO_ENABLED=1 CC='$(CC)' $1 build -buildmode=pie -ldflags='-s -w -linkmode=external'
go.arm64 = GOARCH=arm64 $1 build

$(OUT)/goheap-%: goheap/main.go goheap.mk
	CGO_ENABLED=0 $(call go.$*,go) -o $@ $<

$(OUT)/goheap-1.%: goheap/main.go goheap.mk
	CGO_ENABLED=0 $(call go.$(word 2,$(subst -, ,$*)),../../scripts/go-release 1.$(word 1,$(subst -, ,$*))) -o $@ $<

$(OUT)/cgoheap: cgoheap/main.go
	CGO_ENABLED=1 CC='$(CC)' go build -o $@ $<

$(OUT)/gospin-1.%: gospin/main.go
	CGO_ENABLED=0 ../../scripts/go-release 1.$* build -ldflags='-s -w' -o $@ $<

$(OUT)/cgospin-1.%: cgospin/main.go cgospin/spin.c
	CGO_ENABLED=1 CC='$(CC)' ../../scripts/go-release 1.$* build -o $@ ./cgospin
