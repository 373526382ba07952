//! Works out what a provider is sent, from the model's profile and the conversation's cures.
//!
//! The result is the prompt's `Adjustments`. Wherever content is left out, the model finds a note and the caller gets
//! a warning. A request is *verbatim* if its client speaks the provider's dialect: its images are then left alone until
//! the provider has refused one.
//!
//! `Cures` are the changes that earlier refusals have called for. A `Place` is where a part is in the conversation, a
//! `Fingerprint` is a hash of its content, and `Bounds` are the largest size of one image.
//!
//! A `role_order` is the order of system, user and assistant messages that a provider demands. A *half character* is
//! one half of a UTF-16 surrogate pair. In the adjustments, `None` for a part or a schema leaves that part or tool out.

use std::collections::{BTreeMap, VecDeque};

use super::Cures;
use crate::adjustments::{Adjustments, Fingerprint, Place, PlacedMedia, parts_from};
use crate::images::{Bounds, Checked, ImageChecker};
use crate::{Call, ImageLimits, ImageSupport, ManyImages, Part, Prompt, Request, Target, Text, schema};

/// For a model whose limits are not known. These are Anthropic's, which are the strictest among the large providers.
const USUAL_LIMITS: ImageLimits = ImageLimits {
    max_side: 8000,
    max_bytes: 3_750_000,
    when_many: Some(ManyImages { count: 20, max_side: 2000 }),
    max_request_bytes: Some(32_000_000),
};
/// What images are brought down to after a refusal. Most models scale them to about this size themselves.
const SMALL_SIDE: u32 = 1568;
const SMALL_BYTES: usize = 1_000_000;
const BYTES_PER_TOKEN: usize = 4;

const NO_VISION: &str = "an image, since the model has no vision";
const REFUSED_MEDIA: &str = "an image or a document that the provider refused";
const NO_ROOM: &str = "an image or a document that the request has no room for";
const REFUSED_TEXT: &str = "text that the provider refused";
const REFUSED_ARGUMENTS: &str = "a call's arguments that the provider refused";

#[derive(Default)]
struct Changes {
    adjustments: Adjustments,
    /// Each description of something that is left out, and how many it stands for.
    left_out: BTreeMap<String, usize>,
}

/// Sets the prompt's adjustments for `target`, and returns the warnings.
pub(in crate::router) async fn apply(
    cures: &Cures,
    prompt: &mut Prompt,
    target: &Target,
    checker: &ImageChecker,
) -> Vec<String> {
    let mut changes = Changes::default();
    changes.adjustments.role_order = cures.role_order;
    changes.adjustments.omits_stream_options = cures.omits_stream_options;
    changes.adjustments.max_tokens = cures.output_limit.map(|(limit, _)| limit.max_tokens(prompt.estimate_tokens()));
    changes.adjust_tools(cures, prompt.request());
    changes.adjust_texts(cures, prompt.request());

    let has_media_cure =
        cures.shrinks_images || cures.omits_all_images || cures.max_images.is_some() || !cures.omitted_media.is_empty();
    if has_media_cure || !prompt.is_verbatim_for(target) {
        let text_bytes = prompt.estimate_tokens() as usize * BYTES_PER_TOKEN;
        let media = prompt.media();
        if !media.is_empty() {
            Box::pin(changes.adjust_media(cures, media, target.profile.images, text_bytes, checker)).await;
        }
    }

    let Changes { adjustments, left_out } = changes;
    let model = || format!("{}/{}", target.provider, target.model);
    let mut warnings = Vec::new();
    for (what, count) in left_out {
        let times = if count > 1 { format!(" ({count} in all)") } else { String::new() };
        warnings.push(format!("left out of the request to {}: {what}{times}", model()));
    }
    if adjustments.max_tokens.is_some() {
        warnings.push(format!("replies of {} are kept shorter, to fit its provider's limit", model()));
    }
    prompt.set_adjustments(adjustments);
    warnings
}

impl Changes {
    fn adjust_tools(&mut self, cures: &Cures, request: &Request) {
        if cures.omitted_tools.is_empty() && cures.simplified_tools.is_empty() {
            return;
        }
        for (index, tool) in request.tools.iter().enumerate() {
            let fingerprint = Fingerprint::of_tool(tool);
            if cures.omitted_tools.contains(&fingerprint) {
                self.adjustments.schemas.insert(index, None);
                self.count(&format!("the tool {}, which the provider refused", tool.name));
            } else if cures.simplified_tools.contains(&fingerprint) {
                self.adjustments.schemas.insert(index, Some(schema::simplify(&tool.schema)));
                self.count("details of a tool's schema that the provider refused");
            }
        }
    }

    /// Adjusts texts, reasoning and calls.
    fn adjust_texts(&mut self, cures: &Cures, request: &Request) {
        let messages = &request.messages;
        if cures.omits_all_reasoning || cures.mends_half_characters {
            for (place, part) in parts_from(messages, 0) {
                match part {
                    Part::Reasoning(_) if cures.omits_all_reasoning => self.replace(place, None),
                    Part::Text(text) if cures.mends_half_characters => {
                        // Decoding turns half a character into the replacement character.
                        let decoded = text.decode();
                        if decoded.contains(char::REPLACEMENT_CHARACTER) {
                            self.replace(place, Some(Part::Text(Text::from(&*decoded))));
                        }
                    }
                    _ => {}
                }
            }
        }
        for &(place, fingerprint) in &cures.omitted_parts {
            if Fingerprint::of_part(messages, place) != Some(fingerprint) {
                continue;
            }
            match place.find(messages) {
                Some(Part::Reasoning(_)) => self.replace(place, None),
                Some(Part::Call(call)) => {
                    self.replace(place, Some(Part::Call(Call { arguments: "{}".into(), ..call.clone() })));
                    self.count(REFUSED_ARGUMENTS);
                }
                _ => self.leave_out(place, REFUSED_TEXT),
            }
        }
    }

    async fn adjust_media(
        &mut self,
        cures: &Cures,
        all: &[PlacedMedia],
        support: ImageSupport,
        text_bytes: usize,
        checker: &ImageChecker,
    ) {
        let has_vision = !cures.omits_all_images && support != ImageSupport::None;
        let limits = if let ImageSupport::Limited(limits) = support { limits } else { USUAL_LIMITS };
        let bounds = bounds(limits, all.len(), cures.shrinks_images);
        // A tenth is kept back for JSON and signatures, which the estimate of the text does not count.
        let room = limits.max_request_bytes.map_or(usize::MAX, |bytes| (bytes / 10 * 9).saturating_sub(text_bytes));
        let max_bytes = room.min(cures.max_media_bytes.unwrap_or(usize::MAX));
        let max_count = cures.max_images.unwrap_or(usize::MAX);

        let mut sent: VecDeque<(Place, usize)> = VecDeque::new();
        let mut sent_bytes: usize = 0;
        for PlacedMedia { place, media, fingerprint } in all {
            let is_image = media.mime_starts_with("image/");
            let checked = if is_image && !has_vision {
                Checked::Unusable(NO_VISION)
            } else if cures.omitted_media.contains(fingerprint) {
                Checked::Unusable(REFUSED_MEDIA)
            } else if is_image {
                checker.check(media, *fingerprint, bounds).await
            } else {
                Checked::Fits
            };
            let bytes = match checked {
                Checked::Fits => media.sent_bytes(),
                Checked::Converted(converted) => {
                    let bytes = converted.sent_bytes();
                    self.replace(*place, Some(Part::Media(converted)));
                    bytes
                }
                Checked::Unusable(what) => {
                    self.leave_out(*place, what);
                    continue;
                }
            };
            if bytes > max_bytes || max_count == 0 {
                self.leave_out(*place, NO_ROOM);
                continue;
            }
            // The oldest make room until half is free, so that the provider's cache is not lost at every step.
            if sent_bytes + bytes > max_bytes || sent.len() >= max_count {
                while (sent_bytes + bytes > max_bytes / 2 || sent.len() >= max_count / 2)
                    && let Some((oldest, oldest_bytes)) = sent.pop_front()
                {
                    self.leave_out(oldest, NO_ROOM);
                    sent_bytes -= oldest_bytes;
                }
            }
            sent.push_back((*place, bytes));
            sent_bytes += bytes;
        }
    }

    fn replace(&mut self, place: Place, part: Option<Part>) {
        self.adjustments.parts.insert(place, part);
    }

    fn leave_out(&mut self, place: Place, what: &str) {
        self.replace(place, Some(Part::Text(format!("[Left out here: {what}.]").into())));
        self.count(what);
    }

    fn count(&mut self, what: &str) {
        *self.left_out.entry(what.to_owned()).or_default() += 1;
    }
}

/// What each image must keep to, in a request that has `count` of them.
fn bounds(limits: ImageLimits, count: usize, is_shrunk: bool) -> Bounds {
    let max_side = match limits.when_many {
        Some(many) if count > many.count => many.max_side,
        _ => limits.max_side,
    };
    Bounds {
        max_side: if is_shrunk { max_side.min(SMALL_SIDE) } else { max_side },
        max_bytes: if is_shrunk { limits.max_bytes.min(SMALL_BYTES) } else { limits.max_bytes },
        needs_png_or_jpeg: is_shrunk,
    }
}
