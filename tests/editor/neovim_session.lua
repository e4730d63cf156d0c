-- Breaks the open model, applies the quick fix, renames its output, and saves.
local function wait_for(what, condition)
  assert(vim.wait(120000, condition, 20), "timed out waiting for " .. what)
end

local function errors()
  return vim.diagnostic.get(0, { severity = vim.diagnostic.severity.ERROR })
end

local function session()
  wait_for("inlay hints", function() return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0 end)
  assert(#errors() == 0)

  assert(vim.fn.search([[op_type: "Soft\zsmax"]]) > 0)
  vim.cmd("normal! x")
  wait_for("the problem", function() return #errors() > 0 end)
  io.stdout:write(errors()[1].code, "\n")
  vim.lsp.buf.code_action({ apply = true })
  wait_for("the fix", function() return #errors() == 0 end)

  assert(vim.fn.search([[output: "\zslast_hidden_state"]]) > 0)
  vim.lsp.buf.rename("größe😀")
  wait_for("the rename", function() return vim.fn.search("last_hidden_state", "n") == 0 end)
  vim.cmd("write")
end

local succeeded, reason = pcall(session)
io.stderr:write(succeeded and "" or reason)
vim.cmd(succeeded and "quit" or "cquit")
