# The C core as a Lua module, and as a static library. Both hold the Lua layer's bytecode.
PKG_CONFIG ?= pkg-config
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)

# Distributions disagree on the name of Lua's pkg-config file.
LUA_PC := $(firstword $(shell for name in lua5.4 lua-5.4 lua54 lua; do \
	$(PKG_CONFIG) --exists "$$name >= 5.4" "$$name < 5.5" 2>/dev/null && echo $$name && break; done))
ifneq ($(LUA_PC),)
LUA_CFLAGS ?= $(shell $(PKG_CONFIG) --cflags $(LUA_PC))
LUA_LIBS ?= $(shell $(PKG_CONFIG) --libs $(LUA_PC))
endif
# Lua's own Makefile installs no such file.
LUA_LIBS ?= -llua -lm

# Libraries in other places, by LuaRocks' names for them. It gives the optional ones a directory even where
# they are absent.
INCLUDES := $(addprefix -I,$(LIBBPF_INCDIR) $(LIBELF_INCDIR) $(ZLIB_INCDIR) $(LIBDW_INCDIR) $(LIBPFM_INCDIR))
GIVEN_DIRS := $(LIBBPF_LIBDIR) $(LIBELF_LIBDIR) $(ZLIB_LIBDIR) \
	$(dir $(wildcard $(LIBDW_LIBDIR:%=%/libdw.so.1) $(LIBPFM_LIBDIR:%=%/libpfm.so.4)))
# Naming one of the compiler's own directories for one library would hide the copy chosen for the next.
COMPILER_DIRS = $(realpath $(subst :, ,$(shell LC_ALL=C $(CC) -print-search-dirs | sed -n 's/^libraries: =//p')))
LIBRARY_DIRS := $(foreach one,$(GIVEN_DIRS),$(if $(filter $(realpath $(one)),$(COMPILER_DIRS)),,$(abspath $(one))))

# $(call has_header,NAME) is 1 or 0.
has_header = $(shell $(CC) $(INCLUDES) $(CPPFLAGS) $(CFLAGS) -E -include $1 -xc /dev/null >/dev/null 2>&1 \
	&& echo 1 || echo 0)
ifndef WITH_LIBPFM
WITH_LIBPFM := $(call has_header,perfmon/pfmlib.h)
endif
ifndef WITH_LIBDW
WITH_LIBDW := $(call has_header,elfutils/libdw.h)
endif
with = $(filter-out 0 no,$(WITH_$1))

FEATURES := $(if $(call with,LIBPFM),-DPERFBPF_WITH_LIBPFM) $(if $(call with,LIBDW),-DPERFBPF_WITH_LIBDW)
# libdw is not among them: it is opened when first needed.
LIBRARIES := $(strip $(foreach one,$(LIBRARY_DIRS),-L$(one) -Wl,-rpath,$(one)) -lbpf -lelf -lz -ldl -lpthread)
DIALECT := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra
# Without stubs (-fno-plt), the many calls of Lua's API for each record are a few percent quicker.
OWN_CFLAGS := $(DIALECT) $(FEATURES) -fPIC -fno-plt -fvisibility=hidden -Isrc $(LUA_CFLAGS) $(INCLUDES)
COMPILE := $(CC) $(OWN_CFLAGS) $(CPPFLAGS) $(CFLAGS)

SOURCES := $(filter-out src/embed/open.c,$(wildcard src/*.c src/*/*.c))
GENERATED_OBJECTS := $(BUILD)/src/lua_layer.o $(BUILD)/src/syscall_table.o
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(GENERATED_OBJECTS)
LUA_SOURCES := $(sort $(shell find -H lua -name '*.lua' ! -path 'lua/perfbpf/meta/*'))
MODULE := $(BUILD)/perfbpf/core.so
STATIC_LIBRARY := $(BUILD)/libperfbpf.a
COMMAND := $(BUILD)/bin/perfbpf
# The path that the command's #! line names.
INTERPRETER ?= $(shell command -v $(LUA))

.PHONY: module always
all: module $(STATIC_LIBRARY) $(COMMAND)
module: $(MODULE)

# $(call remember,TEXT) rewrites the target only when the text differs, so that what depends on
# it is rebuilt after a change of flags or of a list of files.
quote = '$(subst ','\'',$1)'
remember = mkdir -p $(@D); echo $(call quote,$1) | cmp -s - $@ || { $(or $2,:) && echo $(call quote,$1) >$@; }

$(BUILD)/interpreter: always
	@$(call remember,$(LUA),make/find_lua.sh $(LUA) >/dev/null)

$(BUILD)/flags: always | $(BUILD)/interpreter
	@$(call remember,$(COMPILE),make/check_build.sh $(COMPILE))

$(BUILD)/link_flags: always
	@$(call remember,$(LDFLAGS) $(LIBRARIES))

$(BUILD)/src/files: always
	@$(call remember,$(SOURCES) $(LUA_SOURCES))

$(BUILD)/src/%.o: src/%.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c -o $@ $<

# libbpf and libpfm4 keep process-wide state, so the module is never unloaded.
$(MODULE): $(OBJECTS) $(BUILD)/src/files $(BUILD)/link_flags
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-z,nodelete $(CFLAGS) $(LDFLAGS) -o $@ $(OBJECTS) $(LIBRARIES)

$(BUILD)/src/lua_layer.c: make/embed.lua $(LUA_SOURCES) $(BUILD)/src/files $(BUILD)/interpreter
	@$(LUA) make/embed.lua $(LUA_SOURCES) >$@

$(BUILD)/src/lua_layer.o: $(BUILD)/src/lua_layer.c src/embed/lua_layer.h $(BUILD)/flags
	$(COMPILE) -c -o $@ $<

$(BUILD)/src/syscall_table.c: make/syscalls.sh $(BUILD)/flags
	@mkdir -p $(@D)
	@make/syscalls.sh $(COMPILE) >$@

$(BUILD)/src/syscall_table.o: $(BUILD)/src/syscall_table.c src/sys/syscalls.h
	$(COMPILE) -c -o $@ $<

$(BUILD)/bin/.places: always | $(BUILD)/interpreter
	@$(call remember,$(INTERPRETER) $(CURDIR))

$(COMMAND): bin/perfbpf.lua make/command.lua $(BUILD)/bin/.places
	@$(LUA) make/command.lua "$(INTERPRETER)" "$(abspath $(@D))" "$(CURDIR)/lua" "$(abspath $(BUILD))" >$@
	@chmod +x $@

# One object whose own names are local, so that none can clash with a name in the host.
$(STATIC_LIBRARY): $(OBJECTS) $(BUILD)/src/embed/open.o
	$(CC) -r -nostdlib -o $(BUILD)/src/perfbpf.o $^
	$(OBJCOPY) --localize-hidden $(BUILD)/src/perfbpf.o
	$(AR) rcs $@ $(BUILD)/src/perfbpf.o

-include $(OBJECTS:.o=.d) $(BUILD)/src/embed/open.d

export LUA_PATH := $(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;;
export LUA_CPATH := $(abspath $(BUILD))/?.so;;
export PERFBPF_BUILD := $(abspath $(BUILD))
