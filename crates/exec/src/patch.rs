//! The bound on the size of a diff that is shown.

pub(crate) const MAX_PATCH_BYTES: usize = 8 << 20;

/// Shortens a patch to the bound, and says so at its end.
pub(crate) fn truncate_patch(patch: &mut String) {
    patch.truncate(patch.floor_char_boundary(MAX_PATCH_BYTES));
    *patch += "\n[The diff is cut here.]\n";
}
