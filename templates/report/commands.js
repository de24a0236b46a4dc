// Commands for a shell. Their options come quoted from setups.py.
const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function copyable(command) {
  const code = element("code", command);
  return element("div.command", code, copyButton("Copy", () => command, () => code));
}

// A run that narrows does so as it goes, so no suite holds its cases until this has made one.
const narrowedSuite = (run) => shellWord(`narrow-${run.narrow}`);
const narrowingCommand = ({ case: { id }, run }) => (
  `onnx-conform generate --source official --source extended --narrow ${shellWord(run.narrow)} -k ${shellWord(id)} --out ${narrowedSuite(run)}`
);

function commandOn({ case: { id }, run }, subcommand, options) {
  const suite = run.narrow ? `--suite ${narrowedSuite(run)}` : run.suiteOption;
  const words = id.startsWith("-") ? [suite, options, "--", shellWord(id)] : [shellWord(id), suite, options];
  return ["onnx-conform", subcommand, ...words].filter(Boolean).join(" ");
}

function commandsFor(result) {
  const { narrow, reproOptions, unrecordedConfig } = result.run;
  const isReproducible = result.status !== "pass" && result.status !== "skipped";
  return [
    element("h4", isReproducible ? "To get a standalone script that shows it" : "To see the whole case"),
    narrow && copyable(narrowingCommand(result)),
    copyable(isReproducible ? commandOn(result, "repro", reproOptions) : commandOn(result, "show", "")),
    isReproducible && unrecordedConfig && element("p.quiet",
      `The run also had the config ${quoted(unrecordedConfig)}, but did not record its path. Add it with --config.`),
  ];
}
