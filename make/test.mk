# The suite, and the programs that it runs.
CLANG ?= clang
# The `busted` on PATH may belong to another version of Lua.
PERFBPF_LUA ?= $(LUA)
BUSTED = $(PERFBPF_LUA) spec/support/parallel.lua $(if $(SERIAL),--serial)

MACHINE = $(shell $(CC) -dumpmachine)
BPF_ARCH = $(if $(filter aarch64%,$(MACHINE)),arm64,x86)
BPF_CFLAGS = -target bpf -O2 -g -Wall -D__TARGET_ARCH_$(BPF_ARCH) -Ispec/support/bpf $(INCLUDES) \
	-idirafter /usr/include/$(MACHINE) -idirafter /usr/$(MACHINE)/include
# Tests count on what these programs do, so the user's CFLAGS do not reach them.
WORKLOAD_CFLAGS := -O1 -g -D_GNU_SOURCE -fno-omit-frame-pointer -pthread

WORKLOADS := $(patsubst spec/support/workloads/%.c,$(BUILD)/workloads/%,\
	$(wildcard spec/support/workloads/*.c))
# These are left out where their compiler is absent, and their tests skip.
WORKLOAD_CXX := $(or $(patsubst %gcc,%g++,$(filter %gcc,$(CC))),$(CXX))
GO ?= go
WORKLOADS += $(if $(shell command -v $(WORKLOAD_CXX)),$(patsubst spec/support/workloads/%.cc,$(BUILD)/workloads/%,\
	$(wildcard spec/support/workloads/*.cc)))
WORKLOADS += $(if $(shell command -v $(GO)),$(BUILD)/workloads/growing)
BPF_FIXTURES := $(patsubst spec/support/bpf/%.c,$(BUILD)/bpf/%.o,\
	$(wildcard spec/support/bpf/*.bpf.c))

HOSTS := $(patsubst %.c,$(BUILD)/hosts/%,$(notdir $(wildcard spec/support/hosts/*.c) examples/host.c))

.PHONY: workloads hosts test run-tests test-sanitizers test-minimal test-perfs
workloads: $(WORKLOADS) $(BPF_FIXTURES) $(BUILD)/processors/stand_in.so
hosts: $(HOSTS)

$(BUILD)/workloads/%: spec/support/workloads/%.c $(wildcard spec/support/workloads/*.h)
	make/compile.sh $< $@ $(CC) $(WORKLOAD_CFLAGS)

$(BUILD)/workloads/%: spec/support/workloads/%.cc
	make/compile.sh $< $@ $(WORKLOAD_CXX) $(WORKLOAD_CFLAGS)

GOCACHE ?= $(abspath $(BUILD))/go
GO_BUILD = CGO_ENABLED=0 GOARCH=$(BPF_ARCH:x86=amd64) GOCACHE=$(GOCACHE) $(GO) build
$(BUILD)/workloads/%: spec/support/workloads/%.go
	$(GO_BUILD) -ldflags=-s -o $@-stripped $<
	$(GO_BUILD) -o $@ $<

$(BUILD)/bpf/%.bpf.o: spec/support/bpf/%.bpf.c $(wildcard spec/support/bpf/*.h)
	make/compile.sh $< $@ $(CLANG) $(BPF_CFLAGS) -c

$(BUILD)/processors/stand_in.so: $(wildcard spec/support/processors/*.[ch])
	@mkdir -p $(@D)
	$(CC) $(WORKLOAD_CFLAGS) -shared -fPIC -o $@ $(filter %.c,$^) -ldl

LINK_HOST = mkdir -p $(@D) && $(CC) $(DIALECT) $(CFLAGS) $(LDFLAGS) -Isrc/embed $(LUA_CFLAGS) \
	-o $@ $< $(STATIC_LIBRARY) $(LIBRARIES) $(LUA_LIBS)

$(BUILD)/hosts/%: spec/support/hosts/%.c $(STATIC_LIBRARY) $(BUILD)/link_flags $(wildcard spec/support/hosts/*.h)
	$(LINK_HOST)

$(BUILD)/hosts/%: examples/%.c $(STATIC_LIBRARY) $(BUILD)/link_flags
	$(LINK_HOST)

test:
	@scripts/packages.sh build test
	@$(MAKE) $(AGAIN) --silent run-tests

# The manual and some tests say `lua5.4`. This stands in, last on PATH, where Lua has another name.
$(BUILD)/names/lua5.4: always | $(BUILD)/interpreter
	@mkdir -p $(@D)
	@ln -sf "$$(realpath "$$(command -v $(LUA))")" $@

# A test that runs make must not inherit this one's variables.
run-tests: all workloads hosts $(BUILD)/names/lua5.4
	@[ "$$(id -u)" = 0 ] || echo "Tests that need root will be skipped; 'sudo make test' runs them."
	@env -u MAKEFLAGS -u MAKELEVEL PERFBPF_LUA=$(PERFBPF_LUA) PATH="$$PATH:$(PERFBPF_BUILD)/names" \
		$(BUSTED) $(BUSTED_FLAGS) -- $(SPEC)

# Every vendor name and metric, and recordings both ways, with each version of perf that Debian has.
test-perfs:
	@spec/support/fetch_perfs.sh $(CACHE)/perfs
	@PERFBPF_PERFS=$(CACHE)/perfs $(MAKE) $(AGAIN) test \
		SPEC="spec/processors/vendor_names_spec.lua spec/processors/vendor_metrics_spec.lua spec/recording"

# Without the optional libraries.
test-minimal:
	@$(MAKE) $(AGAIN) test BUILD=$(BUILD)/minimal WITH_LIBPFM=0 WITH_LIBDW=0

SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZED := $(abspath $(BUILD))/sanitizers

test-sanitizers: $(SANITIZED)/bin/lua5.4
	@PERFBPF_SANITIZED=1 PERFBPF_LUA=$< UBSAN_OPTIONS=print_stacktrace=1 \
		$(MAKE) $(AGAIN) test BUILD=$(SANITIZED) CFLAGS="$(SANITIZE)" INTERPRETER=$< SERIAL=1

# The stock interpreter, with the sanitizer's runtime loaded into it but not into its children.
# GCC 12's runtime can misread a library's thread-local block, and its leak check then crashes
# (google/sanitizers 1322). The option against that is set here, so that it outlasts `env -i`.
$(SANITIZED)/bin/lua5.4: spec/support/forget_preload.c make/test.mk
	@make/compile.sh $< $(@D)/forget_preload.so $(CC) -shared -fPIC
	@printf '#!/bin/sh\nASAN_OPTIONS="%s:$$ASAN_OPTIONS" LD_PRELOAD="%s %s $$LD_PRELOAD" exec %s "$$@"\n' \
		intercept_tls_get_addr=0 "$$($(CC) -print-file-name=libasan.so)" \
		$(@D)/forget_preload.so "$$(command -v $(LUA))" >$@
	@chmod +x $@
