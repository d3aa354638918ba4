# `make` only builds. docs/install.md and docs/testing.md describe the other targets.
BUILD ?= build

# Root, in another user's checkout, would leave files that this user can neither rebuild nor remove. So it
# makes the goals in a second make, and gives build/ to the user however that ends.
IS_ROOT := $(filter 0,$(shell id -u))
ifneq ($(and $(IS_ROOT),$(filter-out 0,$(shell stat -c %u .)),$(if $(WILL_GIVE_BACK),,yes)),)

.PHONY: $(MAKECMDGOALS) all give-back
$(or $(MAKECMDGOALS),all): give-back
	@:

# LuaRocks builds in a directory under build/.
give-back:
	@trap 'for d in build "$(BUILD)"; do [ ! -e "$$d" ] || chown -hR --from=0 --reference=. "$$d"; done' EXIT; \
		trap 'exit 1' HUP INT TERM; $(MAKE) --no-print-directory WILL_GIVE_BACK=1 $(MAKECMDGOALS)

else

ifndef LUA
# Where there is none yet, the name that scripts/packages.sh will install it under.
LUA := $(or $(shell make/find_lua.sh 2>/dev/null),lua5.4)
endif
CFLAGS ?= -O2 -g
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/perfbpf

# For targets that install packages first: a second make sees the new ones, and uses every CPU.
AGAIN = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.DELETE_ON_ERROR:
.PHONY: all demo clean
all:

include make/library.mk
include make/install.mk
include make/test.mk
include make/guests.mk
include make/bench.mk
include make/fuzz.mk
include make/lint.mk

# Loading BPF takes root.
AS_ROOT = $(if $(IS_ROOT),,sudo)

demo:
	@scripts/packages.sh build
	@$(MAKE) $(AGAIN) --silent all
	$(strip $(AS_ROOT) $(BUILD)/bin/perfbpf) examples/memory_regions.lua -- \
		sh -c 'seq 500000 | sort -r | gzip >/dev/null'

clean:
	rm -rf $(BUILD)

endif
