local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local support = require "spec.support"

describe("every function", function()
  it("survives wrong types, extreme values and handles that close under it", function()
    needs.bpf()
    needs.program("unshare")
    local rounds = os.getenv("PERFBPF_MISUSE_ROUNDS") or os.getenv("PERFBPF_EMULATED") and 1 or 2
    local scratch <close> = support.directory()
    local root = core.real_path(".")
    local output = support.shell(("cd %s && HOME=$PWD PERFBPF_BUILD=%s unshare --pid --fork --mount-proc %s "
      .. "%s/spec/robust/misuse.lua %s %s %s/docs/reference.md </dev/null"):format(scratch.path,
      core.real_path(support.BUILD), support.LUA, root, os.getenv("PERFBPF_SEED") or 1, rounds, root))
    assert.equal("0 faults\n", output)
  end)
end)
