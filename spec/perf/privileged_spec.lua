local counted = require "spec.support.counted"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local CALLS = counted.CALLS

--- A directory with a copy of a workload as `app`, after a shell command has been run there.
local function installed(setup)
  local directory = support.directory()
  local steps = "cp %s %s/app && cd %s && chmod a+rx . && %s && findmnt -no OPTIONS -T ."
  local output, status = support.shell(steps:format(support.workload("brood"), directory.path, directory.path,
    setup))
  assert(status == 0, output)
  if output:find("nosuid") then
    getmetatable(directory).__close()
    needs.that(false, "a temporary directory without nosuid")
  end
  return directory
end

local function stat(command, directory)
  local result = assert(pb.stat(CALLS, { command = command, cwd = directory.path }))
  return result.counts[CALLS], table.concat(result.notes, "\n")
end

describe("a program that takes a process's events away", function()
  counted.keep_open(setup, teardown, CALLS)
  needs.in_each_test(function()
    needs.tracepoints()
    needs.program("findmnt")
    needs.that(file.integer("/proc/sys/fs/suid_dumpable") ~= 1, "fs.suid_dumpable other than 1")
    needs.that(not file.read("/proc/self/status"):find("NoNewPrivs:%s*1"), "the right to gain privileges")
  end)

  for kind, setup in pairs {
    setuid = "chown 65534 app && chmod u+s app", setgid = "chgrp 65534 app && chmod g+s app",
  } do
    it("has a note if it is " .. kind .. ", also behind a launcher", function()
      local directory <close> = installed(setup)
      for _, command in ipairs { { "./app", "calls", 10 }, { "sh", "-c", "true; ./app calls 10" } } do
        local count, note = stat(command, directory)
        assert.is_true((count or 0) < 10)
        support.contains(note, "./app, which is " .. kind)
      end
      local profile = assert(pb.profile("cpu-clock", { command = { directory.path .. "/app", "calls", 1 } }))
      support.contains(table.concat(profile.notes), "which is " .. kind)
    end)
  end

  it("has a note if the user may not read it", function()
    needs.program("setpriv")
    needs.that(file.integer("/proc/sys/kernel/perf_event_paranoid") <= 2, "perf events for all users")
    local directory <close> = installed("chmod 711 app")
    support.contains(counted.as_nobody(("pb.stat('page-faults:u', { command = { '%s/app', 'calls', 1 } })")
      :format(directory.path)), "which this user may not read")
  end)

  it("shows in the CPU time when nothing names it", function()
    local directory <close> = installed("chown 65534 app && chmod u+s app && echo ./app spin 150 > script")
    needs.real_speed()
    support.contains(select(2, stat({ "sh", "script" }, directory)), "the events cover only", "setuid")
  end)

  it("is not one that is setuid to the user who runs it", function()
    local directory <close> = installed("chmod u+s app")
    assert.same({ 10, "" }, { stat({ "./app", "calls", 10, "spin", 50 }, directory) })
  end)
end)
