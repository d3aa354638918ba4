# `make` only builds. docs/install.md and docs/testing.md describe the other targets.
LUA ?= lua5.4
BUILD ?= build
CFLAGS ?= -O2 -g
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/perfbpf

.PHONY: all clean
all:

include make/library.mk
include make/test.mk
include make/guests.mk
include make/bench.mk
include make/fuzz.mk
include make/lint.mk

clean:
	rm -rf $(BUILD)
