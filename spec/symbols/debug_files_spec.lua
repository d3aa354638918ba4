local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local file = require "perfbpf.system.file"
local naming = require "spec.support.naming"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local WITHOUT_ID = support.workload("named-anonymous")
local SPLIT = "mkdir bin; objcopy --only-keep-debug $P app.debug; "
  .. "objcopy -S --add-gnu-debuglink=app.debug $P bin/app; "

local function has_names(path, options)
  local program <close> = assert(elf.open(path, options))
  return #program:symbols("hidden_many") == 1, program.debug_problem
end

describe("a debug file", function()
  for _, place in ipairs { "bin", "bin/.debug", "debug$PWD/bin", "debug" } do
    it("is found by its link's checksum in " .. place .. ", also through a symbolic link", function()
      local dir <close> = support.directory()
      naming.run(dir, SPLIT .. ("mkdir -p %s other; mv app.debug %s; ln -s ../bin/app other/link")
        :format(place, place), WITHOUT_ID)
      local options = { debug_directories = { dir.path .. "/debug" } }
      assert.is_true((has_names(dir.path .. "/bin/app", options)))
      assert.is_true((has_names(dir.path .. "/other/link", options)))
    end)
  end

  it("is found in a process's root, even behind an absolute link and under the file's own name", function()
    local dir <close> = support.directory()
    naming.run(dir, "mkdir -p bin store usr/lib/debug/bin; objcopy --only-keep-debug $P store/app; "
      .. "objcopy -S --add-gnu-debuglink=store/app $P bin/app; ln -s /store/app usr/lib/debug/bin/app")
    assert.same({ false }, { has_names(dir.path .. "/bin/app") })
    assert.is_true((has_names(dir.path .. "/bin/app", { root = dir.path })))
  end)

  it("is found in a container that runs a file of ours, also after it has gone", function()
    needs.root()
    local dir <close> = support.directory()
    naming.run(dir, SPLIT .. "mkdir bin/.debug")
    local script = ("cd %s; mount -t tmpfs none bin/.debug; cp app.debug bin/.debug; exec bin/app \"$@\"")
      :format(dir.path)
    local enter = ("#!/bin/sh\nexec unshare -m sh -c '%s' - \"$@\""):format(script)
    assert(file.write(dir.path .. "/enter", enter))
    naming.run(dir, "chmod +x enter")
    local child <close>, addresses = naming.stopped("", "", dir.path .. "/enter")
    local symbols <close> = assert(pb.symbols(child))
    probing.finish(child)
    assert.equal("zeroed", (symbols:resolve(addresses.zeroed)))
  end)

  it("adds to a partial symbol table, and may be compressed", function()
    local dir <close> = support.directory()
    naming.run(dir, "objcopy --only-keep-debug --compress-debug-sections $P app.debug; "
      .. "objcopy -S -K main --add-gnu-debuglink=app.debug $P app")
    local profile = profiles.faults { dir.path .. "/app", "hidden", "100" }
    assert.equal(300, profiles.find(profile, "hidden_many").self)
    needs.libdw()
    local program <close> = assert(elf.open(dir.path .. "/app"))
    assert.matches("named.c$", (program:source_line(program:symbols("hidden_many")[1].address)))
  end)

  it("is missed with a note on a directory that does not exist", function()
    local profile = profiles.faults({ support.workload("profiled-stripped"), "faults", "100" },
      { debug_directories = { "/no/such/place" } })
    support.contains(table.concat(profile.notes), "there is no directory /no/such/place")
  end)

  for kind, path in pairs { ["a build id"] = naming.PROGRAM, ["a checksum"] = WITHOUT_ID } do
    it("is never used when " .. kind .. " shows it stale, and all say so", function()
      local dir <close> = support.directory()
      local other = core.real_path(support.workload("named-fixed"))
      naming.run(dir, SPLIT .. ("objcopy --only-keep-debug %s bin/app.debug"):format(other), path)
      local app, stale = dir.path .. "/bin/app", dir.path .. "/bin/app.debug is from another build"
      local profile = profiles.faults { app, "hidden", "100" }
      assert.is_true(profile.functions[1].unnamed)
      support.contains(table.concat(profile.notes), stale)
      local child <close>, addresses = naming.stopped("", "", app)
      local symbols <close> = assert(pb.symbols(child))
      assert.is_nil((symbols:resolve(addresses.zeroed)))
      support.contains(table.concat(symbols.notes), stale)
      probing.needs_uprobes()
      support.contains(support.refusal(pb.open("uprobe:" .. app .. ":hidden_many")), stale)
    end)
  end
end)

describe("MiniDebugInfo", function()
  local function pack(dir, damage)
    needs.program("xz")
    naming.run(dir, "objcopy --only-keep-debug $P mini; objcopy -S -K hidden_many mini; xz mini; "
      .. damage .. "objcopy -S --add-section .gnu_debugdata=mini.xz $P app")
    return dir.path .. "/app"
  end

  it("names functions beside the exported ones, for profiles and probes", function()
    local dir <close> = support.directory()
    local app = pack(dir, "")
    local profile = profiles.faults { app, "hidden", "100", "moved", "50" }
    assert.equal(300, profiles.find(profile, "hidden_many").self)
    assert.is_true(profiles.find(profile, "movable").self >= 50)
    probing.needs_uprobes()
    assert.equal(1, probing.hits("uprobe:" .. app .. ":hidden_many", "hidden 1", app))
  end)

  it("is unpacked however small it was packed, and reported when it is damaged", function()
    local dir <close> = support.directory()
    local is_named, problem = has_names(pack(dir, "truncate -s -40 mini.xz; "))
    assert.is_false(is_named)
    support.contains(problem, "its .gnu_debugdata is damaged")
    naming.run(dir, "head -c 1000000 /dev/zero | xz -0 >zeros")
    assert.equal(1000000, #core.unpack_xz(assert(file.read(dir.path .. "/zeros"))))
  end)
end)
