std = "lua54"
max_line_length = 110
exclude_files = { "build/" }
-- The perfbpf command defines these.
files["examples/"] = { globals = { "pb", "target" }, read_globals = { "k" } }
files["spec/"] = { std = "+busted" }
-- Annotation stubs name arguments that they never use.
files["lua/perfbpf/meta/"] = { unused = false }
-- The C hosts define `expect`, and close the state while KEPT still holds its handles.
files["spec/embed/flows/"] = { read_globals = { "expect" }, globals = { "KEPT" } }
