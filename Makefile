LUA ?= lua5.4
BUILD ?= build
CFLAGS ?= -O2 -g

SOURCES := $(wildcard src/*.c src/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
MODULE := $(BUILD)/perfbpf/core.so
WORKLOADS := $(patsubst spec/support/workloads/%.c,$(BUILD)/workloads/%,\
	$(wildcard spec/support/workloads/*.c))

OWN_CFLAGS := -std=gnu11 -D_GNU_SOURCE -DPERFBPF_WITH_LIBPFM -DPERFBPF_WITH_LIBDW -fPIC \
	-fvisibility=hidden -Wall -Wextra -Isrc $(shell pkg-config --cflags lua5.4)

export LUA_PATH := $(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;;
export LUA_CPATH := $(abspath $(BUILD))/?.so;;
export PERFBPF_BUILD := $(abspath $(BUILD))

.PHONY: all workloads test clean
all: $(MODULE)
workloads: $(WORKLOADS)

$(MODULE): $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-z,nodelete $(CFLAGS) $(LDFLAGS) -o $@ $^ -lbpf -lelf -lz -lpfm -ldw

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/workloads/%: spec/support/workloads/%.c
	@mkdir -p $(@D)
	$(CC) -O1 -g -D_GNU_SOURCE -fno-omit-frame-pointer -pthread -o $@ $< \
		$(shell sed -n 's|^// build: ||p' $<)

test: all workloads
	$(LUA) /usr/bin/busted $(SPEC)

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d)
