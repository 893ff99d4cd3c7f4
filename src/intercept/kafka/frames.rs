//! Reads frames from a socket: whole, or straight on to another socket.

use anyhow::{Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::wire::{LENGTH_BYTES, MAX_FRAME_BYTES};

const IDLE_BUFFER_BYTES: usize = 16 << 10;
const RELAY_BUFFER_BYTES: usize = 256 << 10;
/// The first bytes of a TLS alert and of a TLS handshake.
const TLS_RECORDS: [[u8; 2]; 2] = [[0x15, 3], [0x16, 3]];

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// The start of a frame that has not been taken yet.
#[derive(Clone, Copy)]
pub struct Start {
    /// The frame's size, including its length prefix.
    pub size: usize,
    /// The correlation id, if the frame is a response.
    pub correlation: Option<i32>,
}

pub struct Frames {
    stream: Reader,
    buffer: BytesMut,
    /// The remedy if the other end turns out to speak TLS.
    if_tls: &'static str,
}

impl Frames {
    pub fn new(stream: Reader, if_tls: &'static str) -> Self {
        Self { stream, buffer: BytesMut::new(), if_tls }
    }

    /// False at the end of the stream.
    async fn fill(&mut self, length: usize, room: usize) -> std::io::Result<bool> {
        while self.buffer.len() < length {
            self.buffer.reserve(room);
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `None` at the end of the stream. Safe to cancel.
    pub async fn peek(&mut self) -> Result<Option<Start>> {
        if !self.fill(LENGTH_BYTES, IDLE_BUFFER_BYTES).await? {
            return Ok(None);
        }
        let length = (&self.buffer[..]).get_u32() as usize;
        if TLS_RECORDS.iter().any(|start| self.buffer.starts_with(start)) {
            bail!("it speaks TLS; {}", self.if_tls);
        }
        ensure!(
            length <= MAX_FRAME_BYTES,
            "it sent a frame of over {} MiB, or does not speak Kafka",
            MAX_FRAME_BYTES >> 20
        );
        let size = LENGTH_BYTES + length;
        if !self.fill(size.min(LENGTH_BYTES + 4), IDLE_BUFFER_BYTES).await? {
            return Ok(None);
        }
        let correlation = (length >= 4).then(|| (&self.buffer[LENGTH_BYTES..]).get_i32());
        Ok(Some(Start { size, correlation }))
    }

    pub async fn take(&mut self, start: Start) -> std::io::Result<Bytes> {
        let mut frame = Vec::with_capacity(start.size);
        frame.put((&mut self.buffer).take(start.size));
        while frame.len() < start.size {
            let missing = start.size - frame.len();
            if self.stream.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
                return Err(std::io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(frame.into())
    }

    /// Passes a frame on as it arrives.
    pub async fn relay(&mut self, start: Start, to: &mut Writer) -> std::io::Result<()> {
        let mut missing = start.size;
        while missing > 0 {
            if !self.fill(1, missing.min(RELAY_BUFFER_BYTES)).await? {
                return Err(std::io::ErrorKind::UnexpectedEof.into());
            }
            let length = missing.min(self.buffer.len());
            to.write_all(&self.buffer[..length]).await?;
            self.buffer.advance(length);
            missing -= length;
        }
        Ok(())
    }
}
