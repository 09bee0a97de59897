"""From an action to motion: primitives plan waypoints, which a simulated or a real controller executes."""
