# The suite under QEMU. GUEST, SPEC and BUSTED_FLAGS narrow it; `make -j` runs guests side by side.
ALL_GUESTS := arm64-6.1 x86-5.10 x86-6.1 x86-6.12
GUEST ?= $(ALL_GUESTS)
export CACHE SPEC BUSTED_FLAGS

.PHONY: test-guests guest-packages
test-guests: $(GUEST:%=guest-%)
	@$(LUA) spec/support/summary.lua $(if $(filter-out $(GUEST),$(ALL_GUESTS)),,--hardware) \
		$(GUEST:%=$(BUILD)/guests/%.log)

guest-packages:
	@scripts/packages.sh build test guests

guest-%: guest-packages
	@spec/support/guests/run.sh $*
