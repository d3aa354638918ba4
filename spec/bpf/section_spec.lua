local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

describe('a SEC("usdt") program', function()
  it("runs on the target's own file, where that path holds another here", function()
    probing.needs_uprobes()
    needs.program("clang")
    needs.btf()
    local object <close> = assert(pb.load { source = [[
      #include "vmlinux.h"
      #include <bpf/bpf_helpers.h>
      #include <bpf/usdt.bpf.h>
      char LICENSE[] SEC("license") = "Dual MIT/GPL";
      int hits;
      SEC("usdt") int on_usdt(struct pt_regs *ctx) { hits += bpf_usdt_arg_cnt(ctx) > 0; return 0; }]] })
    local dir <close> = support.directory()
    local app = dir.path .. "/app"
    support.shell(("cp %s %s"):format(probing.PATH, app))
    local script = ("mount -t tmpfs none %s; cp %s %s; exec %s stop 1 usdt 5")
      :format(dir.path, probing.PATH, app, app)
    local child <close> = assert(pb.spawn { "unshare", "-m", "sh", "-c", script })
    assert(child:start())
    repeat
      assert(not child:poll(), "the workload ended early")
    until file.read(("/proc/%d/stat"):format(child.pid)):match(".*%) (%a)") == "T"
    assert(object.programs.on_usdt:attach_perf_event("usdt:" .. app .. ":demo:tick", child))
    probing.finish(child)
    assert.equal(10, object.globals.hits) -- the probe has two sites
  end)
end)
