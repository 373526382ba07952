//! The bound on how many children work at once.

use tokio::sync::watch;

/// How many slots are taken.
#[derive(Default)]
pub(super) struct Slots(watch::Sender<usize>);

/// The right of one child to work. It is free again when this is dropped.
pub(super) struct Slot(watch::Sender<usize>);

impl Slots {
    pub fn take(&self, max: usize) -> Option<Slot> {
        let is_taken = self.0.send_if_modified(|used| {
            let has_room = *used < max;
            *used += usize::from(has_room);
            has_room
        });
        is_taken.then(|| Slot(self.0.clone()))
    }

    /// Waits until a slot is free. Another child may take it first.
    pub async fn wait_for_room(&self, max: usize) {
        drop(self.0.subscribe().wait_for(|used| *used < max).await);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.send_modify(|used| *used -= 1);
    }
}
