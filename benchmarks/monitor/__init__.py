"""The Situation Monitor's experiments. See docs/situation-monitor.md."""
