# libFuzzer targets: spec/fuzz/NAME.c, linked with the whole core and with Lua.
SECONDS ?= 60
FUZZ ?= $(patsubst spec/fuzz/%.c,%,$(wildcard spec/fuzz/*.c))
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_CFLAGS := $(OWN_CFLAGS) $(SANITIZE)
FUZZ_OBJECTS := $(SOURCES:%.c=$(FUZZ_BUILD)/%.o) $(GENERATED_OBJECTS)

.PHONY: fuzzers fuzz
.SECONDARY: $(FUZZ_OBJECTS)
fuzzers: $(FUZZ:%=$(FUZZ_BUILD)/%_fuzzer)

$(FUZZ_BUILD)/src/%.o: src/%.c
	@mkdir -p $(@D)
	$(CLANG) $(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(FUZZ_BUILD)/%_fuzzer: spec/fuzz/%.c $(FUZZ_OBJECTS) $(wildcard spec/fuzz/*.h)
	make/compile.sh $< $@ $(CLANG) $(FUZZ_CFLAGS) -fsanitize=fuzzer $(FUZZ_OBJECTS) \
		$(LIBRARIES) $(LUA_LIBS)

fuzz:
	@scripts/packages.sh build test fuzz
	@$(MAKE) $(AGAIN) --silent all fuzzers workloads
	@set -e; for name in $(FUZZ); do LUA=$(LUA) make/fuzz.sh $$name $(SECONDS); done

-include $(FUZZ_OBJECTS:.o=.d)
