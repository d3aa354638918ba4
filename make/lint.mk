# Linters. FILES narrows them to some files or directories.
FILES ?= .
LUALS ?= $(firstword $(wildcard $(CACHE)/luals/bin/lua-language-server) lua-language-server)
LINTED = $(wildcard $(shell git ls-files --cached --others --exclude-standard -- $(FILES)))
LINTED_LUA = $(filter %.lua,$(LINTED))
LINTED_C = $(filter %.c,$(LINTED))
LINT_BUILD := $(BUILD)/lint
export LUALS

.PHONY: lint lint-lua lint-layers lint-types lint-format lint-tidy lint-warnings lint-shell format
lint:
	@$(MAKE) --no-print-directory --keep-going \
		lint-lua lint-layers lint-format lint-shell lint-warnings lint-tidy lint-types \
		$(if $(filter .,$(FILES)),lint-reference)

# $(call on,FILES,COMMAND) runs the command on the files, if there are any.
on = $(if $(strip $1),$2 $1,:)

lint-lua:
	@$(call on,$(LINTED_LUA),luacheck --quiet --no-color)

lint-layers:
	@$(call on,$(filter lua/%,$(LINTED_LUA)),$(LUA) scripts/check_layers.lua)

lint-types:
	@$(call on,$(filter lua/%,$(LINTED_LUA)),$(LUA) scripts/check_types.lua $(LUALS))

lint-format:
	@$(call on,$(filter %.c %.h,$(LINTED)),clang-format --dry-run --Werror)

format:
	@$(call on,$(filter %.c %.h,$(LINTED)),clang-format -i)

lint-shell:
	@$(call on,$(filter %.sh .ci/run,$(LINTED)),shellcheck --external-sources)

# These two leave a mark for each clean file, so that a second run looks only at what changed.
lint-warnings:
	@$(call on,$(patsubst %.c,$(LINT_BUILD)/%.o,$(filter src/%,$(LINTED_C))),$(MAKE) -sk)

lint-tidy:
	@$(call on,$(LINTED_C:%.c=$(LINT_BUILD)/%.tidy),$(MAKE) -sk)

$(LINT_BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) -O2 -Werror -MMD -MP -c -o $@ $<

# BPF programs turn integers into pointers, and have only builtins to copy with.
$(LINT_BUILD)/%.bpf.tidy: TIDY_FLAGS = --checks=-clang-analyzer-*,-performance-no-int-to-ptr \
	-- $(BPF_CFLAGS)
TIDY_FLAGS = -- $(OWN_CFLAGS) -Isrc/embed

$(LINT_BUILD)/%.tidy: %.c .clang-tidy $(wildcard src/*.h src/*/*.h)
	@mkdir -p $(@D)
	clang-tidy --quiet $< $(TIDY_FLAGS) >$@.log 2>&1 || { grep -v 'warnings generated' $@.log; false; }
	@mv $@.log $@

-include $(SOURCES:%.c=$(LINT_BUILD)/%.d)

.PHONY: reference lint-reference
REFERENCE = $(LUA) scripts/reference/write.lua $(sort $(shell find -H lua -name '*.lua'))

reference: module
	@$(REFERENCE) >$(BUILD)/reference.md && mv $(BUILD)/reference.md docs/reference.md

lint-reference: module
	@$(REFERENCE) | cmp -s - docs/reference.md \
		|| { echo "docs/reference.md is out of date: run 'make reference'"; false; }
