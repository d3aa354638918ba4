local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local library = require "perfbpf.event.sites.library"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local sites = require "perfbpf.event.sites"
local support = require "spec.support"
local targets = require "perfbpf.system.target"

local BROOD = core.real_path(support.workload("brood"))

local function shell(format, ...)
  local output, status = support.shell(format:format(...))
  assert(status == 0, output)
  return output
end

local function system_libraries()
  return shell("env -u LD_LIBRARY_PATH ldd %s", BROOD)
end

local function system_libc()
  return (system_libraries():match("libc%.so%.6 => (%S+)"))
end

--- A directory with a copy of the workload as `app`, and of libc in each of the folders named.
local function installation(...)
  local directory = support.directory()
  shell("cp %s %s/app", BROOD, directory.path)
  for _, folder in ipairs { ... } do
    shell("cd %s && mkdir -p %s && cp %s %s/libc.so.6", directory.path, folder, system_libc(), folder)
  end
  return directory, directory.path .. "/app"
end

--- A command that finds libc by its RUNPATH, which the suite's own LD_LIBRARY_PATH would come before.
local function by_runpath(command)
  command.env = { LD_LIBRARY_PATH = false }
  return command
end

local function upgrade(path, source)
  shell("cp %s %s.new && mv %s.new %s", source or path, path, path, path)
end

--- The hits of a probe while each server makes 10 calls, and the notes.
local function hits(event, target, ...)
  local set <close> = assert(pb.open(event, target))
  for _, server in ipairs { ... } do
    server:run("calls", 10)
  end
  return set:values(), table.concat(set.notes, "\n")
end

local function paths(name, target)
  local found, notes = {}, {}
  for index, code_file in ipairs(assert(library.find(name, assert(targets.resolve(target)), notes))) do
    found[index] = code_file.path
  end
  return found, table.concat(notes, "\n")
end

local function needs_mounts()
  needs.program("unshare")
  needs.that(select(2, support.shell("unshare -m true")) == 0, "mount namespaces")
end

describe("a probe's file", function()
  needs.in_each_test(function()
    probing.needs_uprobes()
    needs.bpf()
    needs.program("ldd")
  end)

  it("is each copy that the processes run, before and after an upgrade", function()
    local _ <close>, app = installation()
    local old <close> = counted.serve { app }
    upgrade(app)
    local new <close> = counted.serve { app }
    local both = { pid = { old.pid, new.pid } }
    assert.same({ 20, "" }, { hits("uprobe:" .. app .. ":work", both, old, new) })
    for _, target in ipairs { both, old.child, { tid = old.pid }, { cpu = "all" } } do
      assert.equal(2, #paths(app, target))
    end
    assert.equal(2, #paths("app", both))
    assert.same({ app }, (paths(app, new.child)))
  end)

  it("is the one that runs when it has been removed, or replaced by one without the function", function()
    local _ <close>, app = installation()
    local server <close> = counted.serve { app }
    upgrade(app, support.workload("counted"))
    assert.same({ 10, "" }, { hits("uprobe:" .. app .. ":work", server.child, server) })
    local other <close> = counted.serve { app }
    local set <close> = assert(pb.open("uprobe:" .. app .. ":work", { pid = { other.pid, server.pid } }))
    support.contains(set.notes[1], app .. " is not probed", "has no function 'work'")
    os.remove(app)
    assert.same({ ("/proc/%d/exe"):format(server.pid) }, (paths(app, server.child)))
    support.contains(support.refusal(pb.open("uprobe:" .. app .. ":absent", server.child)),
      ("%s (as process %d runs it) has no function"):format(app, server.pid))
  end)

  it("is the old library when an upgrade has moved its link, also once the main thread is gone", function()
    local directory <close>, app = installation("lib")
    shell("cd %s/lib && mv libc.so.6 libc.so.6.1 && ln -s libc.so.6.1 libc.so.6", directory.path)
    local server <close> = counted.serve(by_runpath { app })
    server:end_main_thread()
    shell("cd %s/lib && cp libc.so.6.1 libc.so.6.2 && ln -sf libc.so.6.2 libc.so.6 && rm libc.so.6.1",
      directory.path)
    local target = { pid = server.pid }
    assert.equal(10, (hits("uprobe:libc:getppid", target, server)))
    assert.equal(paths("libc", target)[1], paths(directory.path .. "/lib/libc.so.6", target)[1])
  end)

  it("has a note when the process runs another of the same name", function()
    local _ <close>, app = installation()
    local server <close> = counted.serve { app }
    shell("mv %s %s.old && cp %s %s", app, app, BROOD, app)
    support.contains(select(2, paths(app, server.child)), ("runs %s.old, and not %s"):format(app, app))
  end)

  it("is found by a command's RUNPATH, LD_LIBRARY_PATH, LD_PRELOAD and directory", function()
    local directory <close>, app = installation("lib", "other")
    local caller <close> = assert(pb.spawn(by_runpath { app, "calls", 7 }))
    assert.equal(directory.path .. "/lib/libc.so.6", paths("libc", caller)[1])
    assert.equal(7, assert(pb.stat("uprobe:libc:getppid", caller)).counts["uprobe:libc:getppid"])
    local other = directory.path .. "/other/libc.so.6"
    for _, env in ipairs { { LD_LIBRARY_PATH = "other" }, { LD_PRELOAD = other } } do
      local child <close> = assert(pb.spawn { "./app", cwd = directory.path, env = env })
      assert.equal(other, paths("libc", child)[1])
      assert.same({ app }, (paths("./app", child)))
      assert.same({ app }, (paths("app", child)))
    end
  end)

  it("is the machine's where nothing names another", function()
    local child <close> = assert(pb.spawn(by_runpath { BROOD }))
    assert.equal(core.real_path(system_libc()), core.real_path(paths("libc", child)[1]))
  end)

  it("is also that of a program behind a launcher", function()
    local directory <close>, app = installation("other")
    local other = directory.path .. "/other"
    local child <close> = assert(pb.spawn { "env", "LD_LIBRARY_PATH=" .. other, app })
    assert.equal(other .. "/libc.so.6", paths("libc", child)[2])
    assert.same({ app }, (paths("app", child)))
  end)

  it("is the interpreter's when the command is a script", function()
    local directory <close>, app = installation("lib")
    assert(file.write(directory.path .. "/script", "#!" .. app .. "\n"))
    shell("chmod +x %s/script", directory.path)
    local child <close> = assert(pb.spawn(by_runpath { directory.path .. "/script" }))
    local files = library.files_of(assert(targets.resolve(child)))
    assert.same({ app, true }, { files[1].path, files[1].is_program })
    assert.equal(directory.path .. "/lib/libc.so.6", files[2].path)
    support.contains(files[3].path, "ld-linux")
  end)

  it("is the library of that very name, and one with a longer name only with a note", function()
    local directory <close> = support.directory()
    shell("cd %s && for x in own3.so.4 own.so.1 only5.4.so; do cp %s lib$x; done", directory.path, BROOD)
    local child <close> = assert(pb.spawn { BROOD, env = { LD_LIBRARY_PATH = directory.path } })
    assert.same({ { directory.path .. "/libown.so.1" }, "" }, { paths("libown", child) })
    assert.same({ { directory.path .. "/libown.so.1" }, "" }, { paths("own", child) })
    support.contains(select(2, paths("libonly", child)), "stands for", "/libonly5.4.so")
  end)

  it("is the one in the target's mount namespace", function()
    needs_mounts()
    local directory <close>, app = installation()
    local server <close> = counted.serve { "unshare", "-m", "sh", "-c",
      ("mount -t tmpfs none %s && cp %s %s && ln -s %s %s2 && exec %s")
        :format(directory.path, BROOD, app, app, app, app) }
    assert.same({ 10, "" }, { hits("uprobe:" .. app .. "2:work", server.child, server) })
    assert.same({ ("/proc/%d/root%s"):format(server.pid, app) }, (paths(app, server.child)))
  end)

  it("is the one in the target's chroot, by its path inside or outside", function()
    needs.program("chroot")
    local directory <close>, app = installation()
    for path in system_libraries():gmatch("%s(/%S+)") do
      shell("cp --parents %s %s", path, directory.path)
    end
    local server <close> = counted.serve { "chroot", directory.path, "/app" }
    assert.equal(10, (hits("uprobe:libc:getppid", server.child, server)))
    assert.same({ directory.path .. system_libc() }, (paths(system_libc(), server.child)))
    for _, name in ipairs { "/app", app, "app" } do
      assert.same({ app }, (paths(name, server.child)))
    end
    support.contains(support.refusal(pb.open("uprobe:libm:sin", server.child)), "'libm' for 'chroot")
  end)

  it("is probed once when two containers share it through their overlays", function()
    needs_mounts()
    local directory <close> = installation()
    shell("cd %s && mkdir image empty top && mv app image", directory.path)
    local mount = "mount -t overlay -o lowerdir=image:empty overlay top"
    needs.that(select(2, support.shell(("cd %s && unshare -m %s"):format(directory.path, mount))) == 0,
      "overlayfs")
    local command = { "unshare", "-m", "sh", "-c", mount .. " && exec top/app", cwd = directory.path }
    local first <close> = counted.serve(command)
    local second <close> = counted.serve(command)
    assert.equal(20, (hits("uprobe:app:work", { pid = { first.pid, second.pid } }, first, second)))
  end)

  it("is the one that a cgroup's processes run", function()
    local _ <close>, app = installation()
    local group = needs.new_cgroup("perfbpf-library")
    local _ <close> = setmetatable({}, { __close = function() os.remove(group) end })
    local server <close> = counted.serve { app }
    assert(file.write(group .. "/cgroup.procs", tostring(server.pid)))
    needs.that(targets.resolve { cgroup = group }, "perf_event in cgroup v2")
    assert.same({ app }, (paths("app", { cgroup = group })))
  end)

  it("is refused with the cause when the target has died meanwhile", function()
    local _ <close>, app = installation()
    local server <close> = counted.serve { app }
    os.remove(app)
    local target = assert(targets.resolve { pid = server.pid })
    local spec = assert(sites.parse("uprobe:" .. app .. ":work", { target = target }))
    server.child:close()
    local attach = require("perfbpf.bpf.probe").attach
    support.contains(support.refusal(attach({ spec }, function() end, target, {})),
      "process " .. server.pid, "has exited")
    local message, code = support.refusal(pb.open("uprobe:libc:getppid", target))
    support.contains(message, server.pid .. " has exited")
    assert.equal(errno.ESRCH, code)
  end)
end)
