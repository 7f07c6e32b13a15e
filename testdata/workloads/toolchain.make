# The compilers: this system's or, if ARM64_SYSROOT names a directory of unpacked
# arm64 packages, those for arm64. Its programs sign their return addresses.
ifdef ARM64_SYSROOT
TARGET := aarch64-linux-gnu
CROSS := -mbranch-protection=standard -B$(ARM64_SYSROOT)/usr/lib/$(TARGET)
CC := $(TARGET)-gcc $(CROSS)
CXX := $(TARGET)-g++ $(CROSS)
CLANG := clang-19 --target=$(TARGET) -mbranch-protection=standard
MUSL_CC := $(CC) -specs $(ARM64_SYSROOT)/usr/lib/aarch64-linux-musl/musl-gcc.specs
OBJCOPY := $(TARGET)-objcopy
export GOARCH := arm64
else
CC := gcc
CXX := g++
CLANG := clang-19
MUSL_CC := musl-gcc
OBJCOPY := objcopy
endif
