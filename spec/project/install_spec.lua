local needs = require "spec.support.needs"
local support = require "spec.support"

local ROCKSPEC = ("perfbpf-%s-1.rockspec"):format(require("perfbpf").VERSION)
local SOURCES = "Makefile bin make src lua rockspec docs examples"
local LUAROCKS = "luarocks --lua-version 5.4"
local COUNT = [[print(assert(require("perfbpf").stat("page-faults:u", { command = { "true" } })))]]

describe("installing", function()
  local scratch

  -- In a copy of the checkout, with none of this run's settings.
  local function try(command)
    return support.shell(("cd %s/source && env -i PATH=\"$PATH\" HOME=%s MAKEFLAGS=-j2 sh -ec %s")
      :format(scratch.path, scratch.path, support.quote(command)))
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
      support.shell(("S=%s/source; mkdir $S && cp -r %s $S"):format(scratch.path, SOURCES))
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
        .. "cc examples/host.c $(pkg-config --cflags --libs perfbpf) -o host")
      support.contains(run("rm -r ~/host; cd /; ~/source/host"), "page-faults")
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
      local output, status = try("make BUILD=old CPPFLAGS=-I$HOME")
      support.contains(output, "perfbpf needs the headers of libbpf 1.1 or later")
      assert.not_equal(0, status)
    end)
  end)

  describe("with LuaRocks", function()
    needs.in_each_test(function()
      needs.program("luarocks")
      needs.program("git")
      run("[ -d .git ] || { git init -q; git add " .. SOURCES .. "\n"
        .. "git -c user.name=test -c user.email=test@localhost commit -qm test; }")
    end)

    it("builds the checkout", function()
      run("luarocks --lua-version 5.4 make --tree ~/made CFLAGS=-O0")
      assert_works_from("~/made")
    end)

    it("installs a packed rock", function()
      run("make rock; cp build/*.src.rock ~")
      run(("cd; %s install --tree packed *.rock CFLAGS=-O0"):format(LUAROCKS))
      assert_works_from("~/packed")
    end)

    it("installs from a git URL", function()
      support.contains(run("make -s rock; cat build/" .. ROCKSPEC), "git+file://" .. scratch.path)
      run(("cd; %s install --tree cloned source/build/%s CFLAGS=-O0"):format(LUAROCKS, ROCKSPEC))
      assert_works_from("~/cloned")
    end)
  end)
end)
