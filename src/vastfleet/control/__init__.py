"""The running manager: its state, the services that requests call, and the periodic tasks.

A launch, like any other action, is:
1. decided by `planner.plan`, which `tasks.loop` runs, or requested through `services.commands`;
2. validated by `services.actions`, against the rules in `policy.guard`;
3. stored by `state.FleetState.commit`, as an instance whose `sent_at` is None;
4. sent to the provider by `tasks.executor`, and matched with the provider's listing by `tasks.polls`.
"""
