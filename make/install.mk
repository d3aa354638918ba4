# Installing, and packing a rock.
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
LUA_MODULE_DIR ?= $(PREFIX)/share/lua/5.4
C_MODULE_DIR ?= $(LIBDIR)/lua/5.4
# Where the command will find itself, the Lua layer and the core. LuaRocks moves them after installing.
FINAL_BINDIR ?= $(BINDIR)
FINAL_LUA_MODULE_DIR ?= $(LUA_MODULE_DIR)
FINAL_C_MODULE_DIR ?= $(C_MODULE_DIR)

VERSION = $(shell sed -n 's/.*VERSION = "\(.*\)".*/\1/p' lua/perfbpf.lua)
ROCKSPEC = perfbpf-$(VERSION)-1.rockspec
ROCK_URL ?= git+file://$(CURDIR)

.PHONY: install install-module uninstall rock
install: install-module $(STATIC_LIBRARY)
	install -D -m 644 $(STATIC_LIBRARY) "$(DESTDIR)$(LIBDIR)/libperfbpf.a"
	install -D -m 644 src/embed/perfbpf.h "$(DESTDIR)$(INCLUDEDIR)/perfbpf.h"
	@sed -e 's|@PREFIX@|$(PREFIX)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@LIBDIR@|$(LIBDIR)|' \
		-e 's|@VERSION@|$(VERSION)|; s|@LUA_PC@|$(LUA_PC)|; s|@LIBRARIES@|$(LIBRARIES)|' \
		-e '/^[a-z]*=/s/ /\\ /g' src/embed/perfbpf.pc.in \
		| install -D -m 644 /dev/stdin "$(DESTDIR)$(LIBDIR)/pkgconfig/perfbpf.pc"

# The annotations in meta/ go too, for editors. Files of an older version would shadow new ones.
install-module: $(MODULE)
	rm -rf "$(DESTDIR)$(LUA_MODULE_DIR)/perfbpf"
	@find -H lua -type f | while read -r file; do \
		install -D -m 644 "$$file" "$(DESTDIR)$(LUA_MODULE_DIR)/$${file#lua/}" || exit; done
	install -D -m 755 $(MODULE) "$(DESTDIR)$(C_MODULE_DIR)/perfbpf/core.so"
	@$(LUA) make/command.lua "$(INTERPRETER)" "$(FINAL_BINDIR)" "$(FINAL_LUA_MODULE_DIR)" \
		"$(FINAL_C_MODULE_DIR)" >$(BUILD)/command
	install -D -m 755 $(BUILD)/command "$(DESTDIR)$(BINDIR)/perfbpf"
	@rm $(BUILD)/command

uninstall:
	rm -rf "$(DESTDIR)$(LUA_MODULE_DIR)/perfbpf" "$(DESTDIR)$(C_MODULE_DIR)/perfbpf"
	rm -f "$(DESTDIR)$(BINDIR)/perfbpf" "$(DESTDIR)$(LUA_MODULE_DIR)/perfbpf.lua" \
		"$(DESTDIR)$(LIBDIR)/libperfbpf.a" "$(DESTDIR)$(INCLUDEDIR)/perfbpf.h" \
		"$(DESTDIR)$(LIBDIR)/pkgconfig/perfbpf.pc"

# A rockspec whose source is ROCK_URL, and a source rock of what is committed there.
rock:
	@mkdir -p $(BUILD)
	sed 's|url = ".*"|url = "$(ROCK_URL)"|' rockspec/$(ROCKSPEC) >$(BUILD)/$(ROCKSPEC)
	cd $(BUILD) && luarocks --lua-version 5.4 pack $(ROCKSPEC)
