// scripts/lint installs these two, and sets NODE_PATH.
const { configs } = require("@eslint/js");
const { browser } = require("globals");

module.exports = [
  configs.recommended,
  {
    files: ["*.js"],
    languageOptions: { globals: browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      // Names and source from the profiled system must stay text.
      "no-eval": "error",
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map(property => ({ property }))],
    },
  },
];
