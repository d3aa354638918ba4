# Installing, and packing a release.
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

VERSION = $(shell sed -n 's/^local pb = { VERSION = "\(.*\)".*/\1/p' lua/perfbpf.lua)
ARCHIVE = perfbpf-$(VERSION).tar.gz
ROCK = perfbpf-$(VERSION)-1

.PHONY: install install-module uninstall dist rock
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
	@find -H lua -type d | while read -r dir; do \
		find -H "$$dir" -maxdepth 1 -type f \
			-exec install -D -m 644 -t "$(DESTDIR)$(LUA_MODULE_DIR)$${dir#lua}" {} + || exit; done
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

# The archive of what is committed, where the release's rockspec looks for it.
dist:
	rm -f $(ARCHIVE)
	git archive --prefix=perfbpf-$(VERSION)/ --output=$(ARCHIVE) HEAD

# A source rock is a zip of the two. `luarocks pack` would look for the archive in a directory of its own.
rock: dist
	rm -f $(ROCK).src.rock
	zip --quiet --junk-paths $(ROCK).src.rock rockspec/$(ROCK).rockspec $(ARCHIVE)
