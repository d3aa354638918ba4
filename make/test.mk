# The suite, and the programs that it runs.
CLANG ?= clang
BUSTED ?= /usr/bin/busted

MACHINE = $(shell $(CC) -dumpmachine)
BPF_ARCH = $(if $(filter aarch64%,$(MACHINE)),arm64,x86)
BPF_CFLAGS = -target bpf -O2 -g -Wall -D__TARGET_ARCH_$(BPF_ARCH) -Ispec/support/bpf \
	-idirafter /usr/include/$(MACHINE) -idirafter /usr/$(MACHINE)/include
# Tests count on what these programs do, so the user's CFLAGS do not reach them.
WORKLOAD_CFLAGS := -O1 -g -D_GNU_SOURCE -fno-omit-frame-pointer -pthread

WORKLOADS := $(patsubst spec/support/workloads/%.c,$(BUILD)/workloads/%,\
	$(wildcard spec/support/workloads/*.c))
BPF_FIXTURES := $(patsubst spec/support/bpf/%.c,$(BUILD)/bpf/%.o,\
	$(wildcard spec/support/bpf/*.bpf.c))

.PHONY: workloads test
workloads: $(WORKLOADS) $(BPF_FIXTURES)

$(BUILD)/workloads/%: spec/support/workloads/%.c $(wildcard spec/support/workloads/*.h)
	make/compile.sh $< $@ $(CC) $(WORKLOAD_CFLAGS)

$(BUILD)/bpf/%.bpf.o: spec/support/bpf/%.bpf.c $(wildcard spec/support/bpf/*.h)
	make/compile.sh $< $@ $(CLANG) $(BPF_CFLAGS) -c

test: all workloads
	$(LUA) $(BUSTED) $(BUSTED_FLAGS) $(SPEC)
