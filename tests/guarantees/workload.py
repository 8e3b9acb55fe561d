"""A seeded client that keeps a daemon busy with a little of everything."""

from tests.guarantees.ledger import LAST_STEPS
from tests.support.simulator import shell, stubborn, text, write


def keep_busy(ledger, chance, workspaces, enough):
    """One client: it submits, answers, cancels and continues until it is told to stop."""

    def plan():
        menu = [text("Working", count=20), shell("true"), write("notes.txt"), stubborn()]
        steps = chance.choices(menu, weights=[2, 4, 1, 1], k=chance.randrange(4))
        return steps, chance.choices(list(LAST_STEPS), weights=[5, 1, 1, 1])[0]

    def see_out(task_id, meant):
        if meant == "cancelled" or chance.random() < 0.1:
            moments = ["queued", "workspace_ready", "worker_started", "turn_started"]
            ledger.read_events(task_id, until=chance.choice(moments))
            ledger.cancel(task_id)
        status = ledger.follow(task_id, lambda: chance.choice(["allow", "allow", "deny"]))
        ledger.read_events(task_id, until="task_finished")
        return status["status"]

    while not enough.is_set():
        batch = []
        for _ in range(chance.randint(1, 2)):
            steps, meant = plan()
            after = [task_id for task_id, _ in batch if chance.random() < 0.5]
            fields = {"meant": meant, "after": after, "workspace": chance.choice(workspaces)}
            batch.append((ledger.submit(*steps, **fields), meant))
        statuses = [see_out(*batch[0])]
        if len(batch) == 2:
            if statuses[0] == "waiting_for_master":  # its dependent would wait for ever
                ledger.cancel(batch[1][0])
            statuses.append(see_out(*batch[1]))
        if statuses[-1] != "cancelled" and statuses[0] != "waiting_for_master":
            while chance.random() < 0.3:
                steps, meant = plan()
                ledger.proceed(batch[-1][0], *steps, meant=meant)
                if see_out(batch[-1][0], meant) == "cancelled":
                    break
