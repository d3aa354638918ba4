-- That a kind of probe is one provider: new ones are made here, from the manual's example.
local linux = require "perfbpf.system.linux"
local needs = require "spec.support.needs"
local pages = require "spec.support.pages"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local providers = require "perfbpf.bpf.providers"
local specs = require "perfbpf.event.spec"
local support = require "spec.support"

local k = pb.kernel

--- Adds the provider in the manual, under a kind that no real one has, with some of its text replaced.
local function add_from_manual(kind, replacements)
  for _, block in ipairs(pages.blocks("docs/extending.md")) do
    if block.code:find("load_fields", 1, true) then
      local code = block.code:gsub("tp_btf", kind)
      for old, new in pairs(replacements or {}) do
        assert.matches(old, code)
        code = code:gsub(old, new)
      end
      return providers.add(assert(load(code, "=provider"))())
    end
  end
  error("docs/extending.md has no provider")
end

local GETPPID = { x86_64 = 110, aarch64 = 173 }

describe("a new kind of probe", function()
  it("runs for the target alone, with its own context and load fields", function()
    needs.bpf()
    needs.btf()
    add_from_manual("typed")
    local child <close> = probing.spawn("call 7")
    local other <close> = probing.spawn("call 100")
    local hits <close>, count = probing.tally()
    local number = GETPPID[linux.architecture()]
    local link <close> = assert(pb.probe("typed:sys_enter", function()
      if k.arg(2) == number then
        count()
      end
    end, child))
    assert(child:wait())
    assert(other:wait())
    assert.equal(7, hits:get(0))
    assert.equal(0, link:stats().errors)
  end)

  it("can be compiled first, and attached later", function()
    needs.bpf()
    needs.btf()
    add_from_manual("typed")
    local child <close> = probing.spawn("call 7")
    local hits <close>, count = probing.tally()
    local number, pid = GETPPID[linux.architecture()], child.pid
    local program <close> = assert(pb.program("typed", function()
      if k.arg(2) == number and k.pid() == pid then
        count()
      end
    end))
    assert(program:attach_perf_event("typed:sys_enter"))
    assert(child:wait())
    assert.equal(7, hits:get(0))
  end)

  it("passes its provider's refusal on", function()
    needs.bpf()
    needs.btf()
    add_from_manual("typed")
    local link, message = pb.probe("typed:no_such_thing", function() end)
    assert.is_nil(link)
    support.contains(message, "no raw tracepoint 'no_such_thing'")
  end)

  it("refuses a program that was loaded for another event", function()
    needs.bpf()
    needs.btf()
    add_from_manual("typed")
    local link <close> = assert(pb.probe("typed:task_rename", function() end))
    support.contains(support.refusal(link.program:attach_perf_event("typed:sys_enter")), "was loaded for")
  end)

  it("takes a label, but no modifier and no attr field", function()
    needs.bpf()
    needs.btf()
    add_from_manual("typed")
    local link <close> = assert(pb.probe({ "typed:task_rename", name = "mine" }, function() end))
    support.contains(tostring(link), "mine")
    for _, event in ipairs { "{typed:task_rename}:u", { "typed:task_rename", disabled = true } } do
      assert.error_matches(function() pb.probe(event, function() end) end, "is no perf event")
    end
  end)

  it("attaches a C program where its section says, and nowhere else", function()
    needs.bpf()
    needs.btf()
    needs.program("clang")
    add_from_manual("typed", { ["%^typed/"] = "^tp_btf/" })
    local object <close> = assert(pb.load { source = [[
      char LICENSE[] __attribute__((section("license"))) = "GPL";
      __attribute__((section("tp_btf/task_rename"))) int renamed(void *ctx) { return 0; }
    ]] })
    local program = object.programs.renamed
    support.contains(tostring(assert(program:attach())), "typed:task_rename")
    support.contains(support.refusal(program:attach_perf_event("typed:sys_enter")), "was loaded for")
  end)

  it("can be fentry", function()
    needs.bpf()
    needs.btf()
    needs.pmu("kprobe") -- the sign of a kernel that lets its own functions be probed
    needs.that(linux.architecture() == "x86_64", "x86-64, as arm64 has fentry only from Linux 6.4")
    add_from_manual("entered", { ["kernel%.tracepoint"] = "kernel.prototype", ["= 23"] = "= 24" })
    assert.equal(9, probing.hits("entered:__x64_sys_sched_setaffinity", "migrate 9"))
  end)

  it("gets all of its sites, with one program, in one call", function()
    needs.bpf()
    local jobs = {}
    providers.add {
      kind = "many", program_type = "raw_tracepoint", sees_every_task = true,
      parse = function() return specs.new("many", { {}, {}, {} }) end,
      context = function(contexts) return contexts.words(1) end,
      attach = function(job)
        jobs[#jobs + 1] = job
        return {}
      end,
    }
    local link <close> = assert(pb.probe("many:*", function() end))
    assert.equal(1, #jobs)
    local sites = jobs[1].specs[1].variants
    assert.equal(3, #sites)
    for _, site in ipairs(sites) do
      assert.equal(link.program, jobs[1].program_of[site])
    end
  end)
end)

describe("the providers", function()
  it("raise for an unknown kind, and do not take it for another", function()
    assert.error_matches(function() pb.program("uprob", function() end) end, "uprobe")
    assert.error_matches(function() providers.of(specs.without_attr("novel", "novel:x")) end, "kind of event")
  end)

  it("are all added", function()
    local files = 0
    for kind in support.shell("ls lua/perfbpf/bpf/providers"):gmatch("(%S+)%.lua") do
      if kind ~= "init" then
        assert.equal(require("perfbpf.bpf.providers." .. kind), providers.named(kind))
        files = files + 1
      end
    end
    assert.is_true(files > 0)
  end)
end)
