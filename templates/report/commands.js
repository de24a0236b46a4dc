// Commands for a shell. Their options come quoted from setups.py.
const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function copyable(command) {
  const code = element("code", command);
  return element("div.command", code, copyButton("Copy", () => command, () => code));
}

function commandOn({ case: { id }, run }, subcommand, options) {
  const suite = run.narrow ? `--suite ${shellWord(`narrow-${run.narrow}`)}` : run.suiteOption;
  const words = id.startsWith("-") ? [suite, options, "--", shellWord(id)] : [shellWord(id), suite, options];
  return ["onnx-conform", subcommand, ...words].filter(Boolean).join(" ");
}

function commandsFor(result) {
  const { narrow, reproOptions, unrecordedConfig } = result.run;
  const hasFailed = result.status !== "pass" && result.status !== "skipped";
  return [
    element("h4", hasFailed ? "To get a standalone script that shows it" : "To see the whole case"),
    narrow && element("p.quiet", "The run narrowed the case as it went. First store it so, with ",
      element("code", `onnx-conform generate --narrow ${narrow} --out narrow-${narrow}`), " and its source."),
    copyable(hasFailed ? commandOn(result, "repro", reproOptions) : commandOn(result, "show", "")),
    hasFailed && unrecordedConfig && element("p.quiet", `The run also had the config ${quoted(unrecordedConfig)}, but did not record its path. Add it with --config.`),
  ];
}
