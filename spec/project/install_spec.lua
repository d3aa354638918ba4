local needs = require "spec.support.needs"
local support = require "spec.support"

local VERSION = require("perfbpf").VERSION
local DEVELOPMENT = "rockspec/perfbpf-dev-1.rockspec"
local RELEASE = ("rockspec/perfbpf-%s-1.rockspec"):format(VERSION)
local SOURCES = "Makefile bin make src lua rockspec docs examples"
local AS_OWNER = "setpriv --reuid=65534 --regid=65534 --clear-groups "
local COUNT = [[print(assert(require("perfbpf").stat("page-faults:u", { command = { "true" } })))]]

describe("installing", function()
  local scratch

  -- As sudo would run it in another user's checkout, with none of this run's settings.
  local function try(command)
    local settings = 'PATH="$PATH" SUDO_UID=65534 MAKEFLAGS=-j2 HOME=' .. scratch.path
    return support.shell(("cd %s/source && env -i %s sh -ec %s")
      :format(scratch.path, settings, support.quote(command)))
  end

  local function run(command)
    local output, status = try(command)
    assert(status == 0, command .. " failed:\n" .. output)
    return output
  end

  local function assert_works_from(prefix)
    local output = run(([[cd /; P=%s; S=$P/share/lua/5.4
      LUA_PATH="$S/?.lua;$S/?/init.lua" LUA_CPATH="$P/lib/lua/5.4/?.so" lua5.4 -e '%s']])
      :format(prefix, COUNT))
    support.contains(output, "page-faults")
    assert.equal("2\n", run(("cd /; env -i %s/bin/perfbpf -e '#target.command' -- ls /"):format(prefix)))
  end

  needs.in_each_test(function()
    needs.root()
    needs.program("make")
    needs.no_sanitizers()
    if not scratch then
      scratch = support.directory()
      support.shell(("H=%s; mkdir $H/source && cp -r %s $H/source && chown -R 65534 $H")
        :format(scratch.path, SOURCES))
    end
  end)

  teardown(function()
    local _ <close> = scratch
  end)

  describe("with make", function()
    local FLAGS = " CC=\"$HOME/cc\" CFLAGS='-O0 -DMINE' "

    needs.in_each_test(function()
      run([[printf '#!/bin/sh\necho "$@" >>~/commands; exec cc "$@"\n' >~/cc; chmod +x ~/cc]])
    end)

    it("fills PREFIX under DESTDIR, with the given CC and CFLAGS", function()
      run("make install PREFIX=/opt/pb DESTDIR=\"$HOME/a stage\"" .. FLAGS)
      assert.matches("%-DMINE[^\n]* src/module%.c", run("cat ~/commands"))
      assert.equal("opt/pb\n", run("cd ~/'a stage'; ls -d */*"))
      support.contains(run("cat ~/'a stage'/opt/pb/lib/pkgconfig/perfbpf.pc"), "prefix=/opt/pb\n")
      assert_works_from("\"$HOME/a stage/opt/pb\"")
    end)

    it("gives a C host all that it needs through pkg-config", function()
      run("make install PREFIX=$HOME/host" .. FLAGS)
      run("export PKG_CONFIG_PATH=$HOME/host/lib/pkgconfig\n"
        .. "cc examples/host.c $(pkg-config --cflags --libs perfbpf) -o ~/a.out")
      support.contains(run("rm -r ~/host; cd /; ~/a.out"), "page-faults")
    end)

    it("removes an older version's files, and uninstalls all of its own", function()
      run("mkdir -p ~/old/share/lua/5.4/perfbpf; touch ~/old/share/lua/5.4/perfbpf/event.lua")
      run("touch ~/old/share/lua/5.4/other.lua; make install PREFIX=$HOME/old" .. FLAGS)
      assert_works_from("~/old")
      support.contains(run("ln -s ~/old/bin/perfbpf ~/linked; env -i ~/linked --version"), "perfbpf ")
      run("make uninstall PREFIX=$HOME/old")
      assert.equal("./share/lua/5.4/other.lua\n", run("cd ~/old; find . -type f"))
    end)

    it("names what the build lacks", function()
      run("mkdir ~/bpf; echo '#define LIBBPF_MAJOR_VERSION 0' >~/bpf/libbpf_version.h")
      local output, status = try("make BUILD=build/old CPPFLAGS=-I$HOME")
      support.contains(output, "perfbpf needs the headers of libbpf 1.1 or later")
      assert.not_equal(0, status)
    end)

    it("leaves the checkout's owner able to build and to clean, even after a failure", function()
      needs.program("setpriv")
      run("make BUILD=build/shared build/shared/src/module.o")
      run(AS_OWNER .. "make BUILD=build/shared build/shared/src/module.o CFLAGS=-O0")
      assert.not_equal(0, select(2, try("make -k BUILD=build/shared build/shared/src/sym/sort.o no-goal")))
      assert.equal("65534\n", run("stat -c %u build/shared/src/sym/sort.o"))
      assert.equal("", run("find . -user root"))
      run(AS_OWNER .. "make BUILD=build/shared clean; test ! -e build/shared")
    end)
  end)

  describe("with LuaRocks", function()
    -- Each has a copy under ~/NAME, whose header leaves a mark in whatever includes it.
    local LIBRARIES = {
      { name = "LIBBPF", header = "bpf/libbpf.h", file = "libbpf.so.1" },
      { name = "LIBELF", header = "gelf.h", file = "libelf.so.1" },
      { name = "ZLIB", header = "zlib.h", file = "libz.so.1" },
      { name = "LIBDW", header = "elfutils/libdw.h", file = "libdw.so.1" },
      { name = "LIBPFM", header = "perfmon/pfmlib.h", file = "libpfm.so.4" },
    }
    local COPY = [[
      mkdir -p ~/$name/lib ~/$name/include/$(dirname $header)
      cp $(cc -print-file-name=$file) ~/$name/lib; ln -sf $file ~/$name/lib/${file%.*}
      printf '#pragma once\n#include_next <%s>\n__asm__(".ident \\"mark of %s\\"");\n' $header $name \
        >~/$name/include/$header]]

    local function needs_library(library)
      local _, status = try(("cc -E -include %s -xc /dev/null"):format(library.header))
      needs.that(status == 0, "the header " .. library.header)
    end

    --- Builds the checkout with every header from its copy. Only the link differs between calls.
    local function with_copies(command, link_settings)
      local settings = { "CFLAGS=-O0", link_settings }
      for _, library in ipairs(LIBRARIES) do
        needs_library(library)
        run(("name=%s header=%s file=%s\n[ -d ~/$name ] || {\n%s\n}")
          :format(library.name, library.header, library.file, COPY))
        table.insert(settings, (("@_INCDIR=$HOME/@/include"):gsub("@", library.name)))
      end
      return run(command .. " " .. table.concat(settings, " "))
    end

    needs.in_each_test(function() needs.program("luarocks") end)

    it("builds the checkout against the headers and the libraries that it is told of", function()
      local settings = {}
      for index, library in ipairs(LIBRARIES) do
        settings[index] = ("@_LIBDIR=$HOME/@/lib"):gsub("@", library.name)
      end
      local output = with_copies("luarocks --lua-version 5.4 make --tree ~/made", table.concat(settings, " "))
      support.contains(output, "perfbpf dev-1 is now installed")
      assert_works_from("~/made")
      assert.equal("", run("find . -user root"))
      local marks = run("readelf -p .comment ~/made/lib/lua/5.4/perfbpf/core.so")
      local maps = run([[~/made/bin/perfbpf -e 'pb.features()' -e 'io.open("/proc/self/maps"):read("a")']])
      for _, library in ipairs(LIBRARIES) do
        support.contains(marks, "mark of " .. library.name)
        support.contains(maps, ("%s/%s/lib/%s"):format(scratch.path, library.name, library.file))
      end
    end)

    it("takes the checkout as its source, and one library from elsewhere among the system's", function()
      with_copies("luarocks --lua-version 5.4 build --no-install --tree ~/none " .. DEVELOPMENT,
        "ZLIB_LIBDIR=$HOME/ZLIB/lib")
      local found = run("ldd build/rock/perfbpf/core.so")
      support.contains(found, scratch.path .. "/ZLIB/lib/libz.so.1")
      assert.not_matches("/LIBBPF/", found)
    end)

    it("installs the release from its archive, away from the checkout", function()
      needs.program("git")
      needs.program("zip")
      run("mkdir ~/released; cp -r " .. SOURCES .. " ~/released; cd ~/released; git init -q; git add .\n"
        .. "git -c user.name=test -c user.email=test@localhost commit -qm test\n"
        .. "make dist; make rock; mkdir ~/download; mv *.src.rock ~/download; rm -r ~/released")
      run("cd ~/download; luarocks --lua-version 5.4 install --tree ~/packed perfbpf-*.src.rock CFLAGS=-O0")
      assert_works_from("~/packed")
      support.contains(run("~/packed/bin/perfbpf --version"), VERSION)
    end)

    for _, rockspec in ipairs { DEVELOPMENT, RELEASE } do
      it("runs `make test` for " .. rockspec .. ", and passes on its arguments and its failure", function()
        local test = "luarocks --lua-version 5.4 test " .. rockspec .. " -- -f ~/suite.mk "
        run([[printf 'test:\n\t@echo ran $(SPEC); $(SPEC)\n' >~/suite.mk]])
        support.contains(run(test .. "SPEC=true"), "ran true")
        assert.not_equal(0, select(2, try(test .. "SPEC=false")))
      end)
    end
  end)
end)

describe("the rockspecs", function()
  local function load_rockspec(path)
    local fields = {}
    assert(loadfile(path, "t", fields))()
    return fields
  end

  it("differ only in their version and their source", function()
    local development, release = load_rockspec(DEVELOPMENT), load_rockspec(RELEASE)
    assert.equal(VERSION .. "-1", release.version)
    assert.same({ url = ("perfbpf-%s.tar.gz"):format(VERSION) }, release.source)
    release.version, release.source = development.version, development.source
    assert.same(development, release)
  end)
end)
