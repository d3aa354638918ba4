# Benchmarks, and the C programs that they compare with.
PEER_SOURCES := $(wildcard bench/peers/*.c)
PEER_HEADERS := $(wildcard bench/peers/*.h)
PEERS := $(patsubst bench/peers/%.c,$(BUILD)/bench/%,\
	$(patsubst %.module.c,%.so.c,$(PEER_SOURCES:%.bpf.c=%.bpf.o.c)))
PEER_CFLAGS := $(DIALECT) -O2 -g -pthread

export PERFBPF_PEERS := $(CACHE)/peers

.PHONY: peers bench
peers: all workloads $(PEERS)

$(BUILD)/bench/%.bpf.o: bench/peers/%.bpf.c $(PEER_HEADERS) $(wildcard spec/support/bpf/*.h)
	make/compile.sh $< $@ $(CLANG) $(BPF_CFLAGS) -c

$(BUILD)/bench/%.so: bench/peers/%.module.c $(PEER_HEADERS)
	make/compile.sh $< $@ $(CC) $(PEER_CFLAGS) $(LUA_CFLAGS) -shared -fPIC

$(BUILD)/bench/%: bench/peers/%.c $(PEER_HEADERS)
	make/compile.sh $< $@ $(CC) $(PEER_CFLAGS)

bench:
	@scripts/packages.sh build test bench
	@$(MAKE) $(AGAIN) --silent peers
	@bench/fetch_peer.sh $(PERFBPF_PEERS) trixie ply || echo "ply could not be fetched"
	@$(LUA) bench/run.lua $(if $(BENCH),$(BENCH:%=bench/%_bench.lua),$(wildcard bench/*_bench.lua))
