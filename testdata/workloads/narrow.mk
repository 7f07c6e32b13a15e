PROGRAMS += narrow

NARROW := $(if $(ARM64_SYSROOT)$(filter aarch64,$(shell uname -m)),armv7-linux-gnueabi,i386-linux-gnu)

$(OUT)/narrow: narrow.c narrow.mk
	clang-19 --target=$(NARROW) -g -O2 -Wall -Werror -ffreestanding -nostdlib -static -fuse-ld=lld-19 -o $@ $<
