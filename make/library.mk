# The C core, as a Lua module.
PKG_CONFIG ?= pkg-config
LUA_CFLAGS ?= $(shell $(PKG_CONFIG) --cflags lua5.4)
LUA_LIBS ?= $(shell $(PKG_CONFIG) --libs lua5.4)

SOURCES := $(wildcard src/*.c src/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
MODULE := $(BUILD)/perfbpf/core.so

FEATURES := -DPERFBPF_WITH_LIBPFM -DPERFBPF_WITH_LIBDW
LIBRARIES := -lbpf -lelf -lz -lpfm -ldw
DIALECT := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra
OWN_CFLAGS := $(DIALECT) $(FEATURES) -fPIC -fvisibility=hidden -Isrc $(LUA_CFLAGS)

all: $(MODULE)

# libbpf and libpfm4 keep process-wide state, so the module is never unloaded.
$(MODULE): $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-z,nodelete $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/src/%.o: src/%.c
	@mkdir -p $(@D)
	$(CC) $(OWN_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

-include $(OBJECTS:.o=.d)

export LUA_PATH := $(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;;
export LUA_CPATH := $(abspath $(BUILD))/?.so;;
export PERFBPF_BUILD := $(abspath $(BUILD))
